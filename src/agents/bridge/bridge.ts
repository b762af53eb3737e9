import { isDeepStrictEqual } from 'node:util';
import { settlesWithin } from '../../lib/async.js';
import type { Agent } from '../../model/agents/agent.js';
import { isAtRest, type TaskView } from '../../model/agents/task.js';
import { EgressClient, type EgressPolicy } from '../../security/egress.js';
import { scoped } from '../../storage/ports/meta-keys.js';
import { Link, type LinkDependencies } from './bridged-agent.js';

/** How long a stop waits for tasks to be handed back. Past it, their leases run out instead. */
const STOP_MS = 2000;

interface BridgeDependencies extends LinkDependencies {
  readonly egress: EgressPolicy;
}

const termsOf = ({ url, options }: Agent) => [url, options.headers];

/** Keeps a link for each agent that has a URL. Every node has one, and they share the inboxes. */
export class Bridge {
  readonly #deps: BridgeDependencies;
  readonly #egress: EgressClient;
  readonly #links = new Map<string, Link>();
  readonly #ending = new Set<Promise<void>>();
  #stopFollowing: (() => void) | undefined;

  constructor(deps: BridgeDependencies) {
    this.#deps = deps;
    this.#egress = new EgressClient(deps.egress);
  }

  start(): void {
    this.#stopFollowing = this.#deps.registry.onChange(() => this.#follow());
    this.#follow();
  }

  /** As this node finds the agent's server. */
  healthOf({ tenant, name }: Agent): { isOnline: boolean; outage: string | null } {
    const link = this.#links.get(scoped(tenant, name));
    if (link?.lapse) return { isOnline: false, outage: link.lapse };
    return { isOnline: link?.upstream.remote !== undefined, outage: link?.upstream.outage ?? null };
  }

  /** A task that was held, or on its way to a holder, is cancelled at the server by that one. */
  noteCancel(tenant: string, { id, agent, updates }: TaskView): void {
    const before = updates.slice(0, -1).findLast(({ state }) => state)?.state;
    if (before && isAtRest(before)) this.#links.get(scoped(tenant, agent))?.passOnCancel(id);
  }

  async stop(): Promise<void> {
    this.#stopFollowing?.();
    for (const [key, link] of this.#links) this.#end(key, link);
    if (this.#ending.size > 0)
      await settlesWithin(this.#deps.clock, STOP_MS, Promise.all(this.#ending));
    this.#egress.close();
  }

  #follow(): void {
    const { registry } = this.#deps;
    const wanted = new Map(
      registry.called().map((agent) => [scoped(agent.tenant, agent.name), agent]),
    );
    for (const [key, link] of this.#links) {
      const agent = wanted.get(key);
      if (!agent || !isDeepStrictEqual(termsOf(agent), termsOf(link.agent))) this.#end(key, link);
      else link.setOwner(agent.urlSetBy ?? null);
    }
    for (const [key, agent] of wanted)
      if (!this.#links.has(key)) this.#links.set(key, new Link(this.#deps, this.#egress, agent));
  }

  #end(key: string, link: Link): void {
    this.#links.delete(key);
    const ending = link.stop().finally(() => this.#ending.delete(ending));
    this.#ending.add(ending);
  }
}
