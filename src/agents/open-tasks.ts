import { agentAddress } from '../actors/tasks/protocol.js';
import type { OpenWork } from '../delivery/backlogs.js';
import { ignore, settlesWithin } from '../lib/async.js';
import { entryOf, sum } from '../lib/collections.js';
import { type Agent, agentOfInbox } from '../model/agents/agent.js';
import type { AgentDependencies } from './dependencies.js';

const SAMPLE_MS = 250;
/** A send waits no longer for a sample: during an outage there will be none. */
const WAIT_MS = 1000;

interface OpenCount {
  open: number;
  takenAtMs: number;
  refreshing: Promise<void> | undefined;
}

/** How many tasks have not ended, for limits and gauges. It asks each agent only now and then. */
export class OpenTasks implements OpenWork {
  readonly #deps: AgentDependencies;
  /** By the registry's own copy of each card, so that a sample goes when its agent does. */
  readonly #samples = new WeakMap<Agent, OpenCount>();
  readonly #totals = new Map<string, Omit<OpenCount, 'refreshing'>>();

  constructor(deps: AgentDependencies) {
    this.#deps = deps;
  }

  /** The last sample and what this node has sent since. `exactly` takes a new one. */
  async ofAgent(agent: Agent, exactly: boolean): Promise<number> {
    const { clock, node } = this.#deps;
    const sample = this.#sampleOf(agent);
    if (exactly || clock.now() - sample.takenAtMs >= SAMPLE_MS) {
      const isFirst = sample.takenAtMs === -Infinity;
      sample.takenAtMs = clock.now();
      sample.refreshing ??= node
        .ask(agentAddress(agent.tenant, agent.name), 'stats', null)
        .then(({ openTasks }) => void (sample.open = openTasks), ignore)
        .finally(() => (sample.refreshing = undefined));
      if (exactly || isFirst) await settlesWithin(clock, WAIT_MS, sample.refreshing);
    }
    return sample.open;
  }

  /** Each publish under a quota asks for it, so the sum too is kept for a while. */
  async ofTenant(tenant: string, exactly: boolean): Promise<number> {
    const { clock, registry } = this.#deps;
    const total = this.#totals.get(tenant);
    if (total && !exactly && clock.now() - total.takenAtMs < SAMPLE_MS) return total.open;
    const agents = registry.agents(tenant);
    await Promise.all(agents.map((agent) => this.ofAgent(agent, exactly)));
    const open = sum(agents, (agent) => this.#sampleOf(agent).open);
    this.#totals.set(tenant, { open, takenAtMs: clock.now() });
    return open;
  }

  isDispatchedThrough(topic: string): boolean {
    return agentOfInbox(topic) !== undefined;
  }

  add(agent: Agent): void {
    this.#sampleOf(agent).open += 1;
    const total = this.#totals.get(agent.tenant);
    if (total) total.open += 1;
  }

  #sampleOf(agent: Agent): OpenCount {
    const blank = () => ({ open: 0, takenAtMs: -Infinity, refreshing: undefined });
    return entryOf(this.#samples, agent, blank);
  }
}
