import type { Catalog } from '../actors/topics/catalog.js';
import type { AgentOwner } from '../model/agents/agent.js';
import { defineFormat } from '../storage/ports/format.js';
import { scoped } from '../storage/ports/meta-keys.js';
import { Mirror } from '../storage/ports/mirror.js';

const AGENT_OWNERS = 'agent-owner/';

export const agentOwnerFormat = defineFormat<AgentOwner>("an agent's owner", 1);

export function agentOwnerKey(tenant: string, name: string): string {
  return AGENT_OWNERS + scoped(tenant, name);
}

/** One thread's copy of the agents' owners, which the ACL needs. It is as fresh as the catalog. */
export class OwnerMirror {
  onChange: (() => void) | undefined;
  readonly #owners = new Mirror(agentOwnerFormat, { tenant: ({ tenant }) => tenant });

  constructor(catalog: Catalog) {
    catalog.follow(AGENT_OWNERS, (change) => {
      this.#owners.apply(change);
      this.onChange?.();
    });
  }

  agentOwner(tenant: string, name: string): AgentOwner | undefined {
    return this.#owners.get(agentOwnerKey(tenant, name));
  }

  agentOwners(tenant: string): AgentOwner[] {
    return this.#owners.find('tenant', tenant);
  }
}
