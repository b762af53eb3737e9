import type { Catalog } from '../actors/topics/catalog.js';
import { type AgentOwner, inboxOf } from '../model/agents/agent.js';
import { deadLetterTopicOf } from '../model/names.js';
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
  onChange: ((agent: string) => void) | undefined;
  readonly #owners = new Mirror(agentOwnerFormat, { tenant: ({ tenant }) => tenant });

  constructor(catalog: Catalog) {
    catalog.follow(AGENT_OWNERS, (change) => {
      const [owner] = this.#owners.apply(change);
      if (!owner) return;
      this.onChange?.(owner.name);
      // The owner decides who may read the inbox and its dead letters.
      const { tenant } = owner;
      let topic = inboxOf(owner.name);
      do {
        catalog.announceAccess(tenant, topic);
        topic = deadLetterTopicOf(topic);
      } while (catalog.topic(tenant, topic) ?? catalog.subscriptionsTo(tenant, topic)[0]);
    });
  }

  agentOwner(tenant: string, name: string): AgentOwner | undefined {
    return this.#owners.get(agentOwnerKey(tenant, name));
  }

  agentOwners(tenant: string): AgentOwner[] {
    return this.#owners.find('tenant', tenant);
  }
}
