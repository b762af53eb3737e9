import { isDeepStrictEqual } from 'node:util';
import { settlesWithin } from '../../lib/async.js';
import type { Agent } from '../../model/agents/agent.js';
import { isAtRest, type TaskView } from '../../model/agents/task.js';
import { EgressClient } from '../../security/egress.js';
import { scoped } from '../../storage/ports/meta-keys.js';
import type { CalledAgent } from '../registry.js';
import { BridgedAgent, type BridgedAgentDependencies } from './bridged-agent.js';

/** How long a stop waits for tasks to be handed back. Past it, their leases run out instead. */
const STOP_MS = 2000;

const endpointOf = ({ url, options }: Agent) => [url, options.headers];
const isCalled = (agent: Agent): agent is CalledAgent => agent.url !== null;

/** Serves each agent that has a URL. Every node has a bridge, and the bridges share the inboxes. */
export class Bridge {
  readonly #deps: BridgedAgentDependencies;
  readonly #egress: EgressClient;
  readonly #agents = new Map<string, BridgedAgent>();
  readonly #ending = new Set<Promise<void>>();
  #stopFollowing: (() => void) | undefined;

  constructor(deps: BridgedAgentDependencies) {
    this.#deps = deps;
    this.#egress = new EgressClient(deps.egress);
  }

  start(): void {
    const { registry } = this.#deps;
    this.#stopFollowing = registry.onChange((which, agent) => this.#follow(which, agent));
    for (const agent of registry.called()) this.#follow(agent, agent);
  }

  /** The state of the agent's server, as this node sees it. */
  healthOf({ tenant, name }: Agent): { isOnline: boolean; outage: string | null } {
    const bridged = this.#agents.get(scoped(tenant, name));
    if (bridged?.pauseReason) return { isOnline: false, outage: bridged.pauseReason };
    return {
      isOnline: bridged?.upstream.client !== undefined,
      outage: bridged?.upstream.outage ?? null,
    };
  }

  /** Cancels a task at its server if it was waiting for its caller. Otherwise its holder does that. */
  noteCancel(tenant: string, { id, agent, updates }: TaskView): void {
    const before = updates.slice(0, -1).findLast(({ state }) => state)?.state;
    if (before && isAtRest(before)) this.#agents.get(scoped(tenant, agent))?.passOnCancel(id);
  }

  async stop(): Promise<void> {
    this.#stopFollowing?.();
    for (const [key, bridged] of this.#agents) this.#end(key, bridged);
    if (this.#ending.size > 0)
      await settlesWithin(this.#deps.clock, STOP_MS, Promise.all(this.#ending));
    this.#egress.close();
  }

  #follow({ tenant, name }: Pick<Agent, 'tenant' | 'name'>, agent: Agent | undefined): void {
    const key = scoped(tenant, name);
    const bridged = this.#agents.get(key);
    if (bridged && agent && isDeepStrictEqual(endpointOf(agent), endpointOf(bridged.agent)))
      return bridged.setOwner(agent.urlSetBy ?? null);
    if (bridged) this.#end(key, bridged);
    if (agent && isCalled(agent))
      this.#agents.set(key, new BridgedAgent(this.#deps, this.#egress, agent));
  }

  #end(key: string, bridged: BridgedAgent): void {
    this.#agents.delete(key);
    const ending = bridged.stop().finally(() => this.#ending.delete(ending));
    this.#ending.add(ending);
  }
}
