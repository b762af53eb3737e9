import { type CursorReport, partitionAddresses } from '../actors/topics/protocol.js';
import type { OpenTasks } from '../agents/open-tasks.js';
import { ignore, settlesWithin } from '../lib/async.js';
import { entryOf, sum } from '../lib/collections.js';
import type { MeshDependencies } from '../mesh/dependencies.js';
import { agentOfInbox } from '../model/agents/agent.js';
import { isWildcard } from '../model/names.js';
import type { Subscription } from '../model/subscription.js';
import { type CursorTotals, totalsOf } from './cursor-totals.js';

/** Partitions that are asked at once, so that their other messages get in between. */
const ASKED_AT_ONCE = 64;
/** A sample is good for this long, or for ten times as long as it took, if that is more. */
const SAMPLE_MS = 250;
const REST_FACTOR = 10;
/** A publish waits no longer for a sample: during an outage there will be none. */
const WAIT_MS = 1000;

export interface Backlog extends CursorTotals {
  readonly subscription: Subscription;
  readonly blockedKeys: number;
}

interface Sample {
  total: number;
  /** The part of the total that is in agents' inboxes. */
  inInboxes: number;
  /** By this node, since the sample was begun. */
  added: number;
  goodUntilMs: number;
  taking: Promise<void> | undefined;
}

/** How far behind the subscriptions are, for gauges and for the BACKLOG quota. */
export class Backlogs {
  readonly #deps: MeshDependencies;
  readonly #openTasks: OpenTasks;
  readonly #samples = new Map<string, Sample>();

  constructor(deps: MeshDependencies, openTasks: OpenTasks) {
    this.#deps = deps;
    this.#openTasks = openTasks;
  }

  async measure(
    tenant: string,
    subscriptions: readonly Subscription[],
    counts: (subscription: Subscription, topic: string) => boolean = () => true,
  ): Promise<Backlog[]> {
    const { catalog, node, clock } = this.#deps;
    const patterns = new Set(subscriptions.map(({ topic }) => topic));
    const topics = new Set(
      [...patterns].flatMap((pattern) => catalog.topicsMatching(tenant, pattern)),
    );
    const places = [...topics].flatMap((topic) =>
      partitionAddresses(topic).map((address) => ({ address, topic: topic.name })),
    );
    const reports = new Map<string, { topic: string; report: CursorReport }[]>();
    while (places.length > 0) {
      const asked = places.splice(-ASKED_AT_ONCE).map(async ({ address, topic }) => {
        for (const [incarnation, report] of await node.ask(address, 'stats', null)) {
          entryOf(reports, incarnation, () => []).push({ topic, report });
        }
      });
      await Promise.all(asked);
    }
    return subscriptions.map((subscription) => {
      const own = (reports.get(subscription.incarnation) ?? []).flatMap(({ topic, report }) =>
        counts(subscription, topic) ? report : [],
      );
      const blockedKeys = sum(own, ({ blocked }) => blocked.length);
      return { subscription, blockedKeys, ...totalsOf(own, clock.now()) };
    });
  }

  /** The last sample and what has come since. `exactly` also finds out what has gone since. */
  async totalOf(tenant: string, exactly: boolean): Promise<number> {
    const { clock } = this.#deps;
    const sample = entryOf(this.#samples, tenant, () => ({
      total: 0,
      inInboxes: 0,
      added: 0,
      goodUntilMs: 0,
      taking: undefined,
    }));
    if (clock.now() >= sample.goodUntilMs || (exactly && sample.added + sample.inInboxes > 0)) {
      sample.taking ??= this.#take(tenant, sample)
        .catch(ignore)
        .finally(() => (sample.taking = undefined));
      await settlesWithin(clock, WAIT_MS, sample.taking);
    }
    // A task counts until it ends, but not twice while its dispatch is in an inbox.
    const tasks = await this.#openTasks.ofTenant(tenant, exactly);
    return sample.total + sample.added + Math.max(0, tasks - sample.inInboxes);
  }

  /** How many times an event of this topic counts. */
  copiesOf(tenant: string, topic: string): number {
    return this.#deps.catalog
      .subscriptionsTo(tenant, topic)
      .filter((each) => this.#isCharged(each, topic)).length;
  }

  add(tenant: string, topic: string, events: number): void {
    const sample = this.#samples.get(tenant);
    if (sample) sample.added += events * this.copiesOf(tenant, topic);
  }

  /** What the ACL keeps from a wildcard waits for good, and must not use up the quota. */
  readonly #isCharged = ({ topic: pattern, createdBy }: Subscription, topic: string) =>
    !isWildcard(pattern) || this.#deps.gate.acl.stillLetsRead(createdBy, topic);

  async #take(tenant: string, sample: Sample): Promise<void> {
    const { catalog, clock } = this.#deps;
    const startMs = clock.now();
    const { added } = sample;
    // Those who come meanwhile make do with the last one.
    sample.goodUntilMs = Infinity;
    try {
      const backlogs = await this.measure(tenant, catalog.subscriptions(tenant), this.#isCharged);
      sample.total = sum(backlogs, ({ backlog }) => backlog);
      sample.inInboxes = sum(backlogs, ({ backlog, subscription }) =>
        agentOfInbox(subscription.topic) === undefined ? 0 : backlog,
      );
      sample.added -= added;
    } finally {
      const tookMs = Math.min(WAIT_MS, clock.now() - startMs);
      sample.goodUntilMs = clock.now() + Math.max(SAMPLE_MS, REST_FACTOR * tookMs);
    }
  }
}
