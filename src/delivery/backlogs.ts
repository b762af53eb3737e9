import type { CursorReport } from '../actors/topics/protocol.js';
import { settlesWithin } from '../lib/async.js';
import { entryOf, sum } from '../lib/collections.js';
import { isWildcard } from '../model/names.js';
import type { Subscription } from '../model/subscription.js';
import type { Charge, Gate } from '../security/gate/index.js';
import type { DeliveryDependencies } from './dependencies.js';
import type { FailureLog } from './failure-log.js';
import { PartitionStats } from './partition-stats.js';
import { totalsOf } from './subscription-progress.js';

/** A sample is good for this long, or for ten times as long as it took, if that is more. */
const SAMPLE_MS = 250;
const SAMPLE_COST_FACTOR = 10;
/** A publish waits no longer for a sample: during an outage there will be none. */
const WAIT_MS = 1000;

export interface Backlog extends ReturnType<typeof totalsOf> {
  readonly subscription: Subscription;
  readonly blockedKeys: number;
}

/** Work that counts against the quota until it ends, although its event was acked earlier. */
export interface OpenWork {
  ofTenant(tenant: string, exactly: boolean): Promise<number>;
  isDispatchedThrough(topic: string): boolean;
}

interface BacklogsDependencies extends DeliveryDependencies {
  readonly failureLog: FailureLog;
  readonly gate: Pick<Gate, 'acl'>;
}

interface BacklogSample {
  total: number;
  /** The part of the total that dispatches open work. */
  dispatches: number;
  /** By this node, since the sample was begun. */
  added: number;
  goodUntilMs: number;
  taking: Promise<void> | undefined;
}

/** How far behind the subscriptions are, for gauges and for the BACKLOG quota. */
export class Backlogs {
  readonly #deps: BacklogsDependencies;
  readonly #openWork: OpenWork;
  readonly #stats: PartitionStats;
  readonly #samples = new Map<string, BacklogSample>();

  constructor(deps: BacklogsDependencies, openWork: OpenWork) {
    this.#deps = deps;
    this.#openWork = openWork;
    this.#stats = new PartitionStats(deps);
  }

  async measure(
    tenant: string,
    subscriptions: readonly Subscription[],
    counts: (subscription: Subscription, topic: string) => boolean = () => true,
  ): Promise<Backlog[]> {
    const { catalog, clock } = this.#deps;
    const patterns = new Set(subscriptions.map(({ topic }) => topic));
    const topics = new Set(
      [...patterns].flatMap((pattern) => catalog.topicsMatching(tenant, pattern)),
    );
    const reports = new Map<string, { topic: string; report: CursorReport }[]>();
    for (const { topic, stats } of await this.#stats.of([...topics])) {
      for (const [incarnation, report] of stats)
        entryOf(reports, incarnation, () => []).push({ topic: topic.name, report });
    }
    return subscriptions.map((subscription) => {
      const own = (reports.get(subscription.incarnation) ?? []).flatMap(({ topic, report }) =>
        counts(subscription, topic) ? report : [],
      );
      const blockedKeys = sum(own, ({ blockedCount }) => blockedCount);
      return { subscription, blockedKeys, ...totalsOf(own, clock.wallMs()) };
    });
  }

  /** The last sample and what has come since. `exactly` also finds out what has gone since. */
  async totalOf(tenant: string, exactly: boolean): Promise<number> {
    const { clock, failureLog } = this.#deps;
    const sample = entryOf(this.#samples, tenant, () => ({
      total: 0,
      dispatches: 0,
      added: 0,
      goodUntilMs: 0,
      taking: undefined,
    }));
    if (clock.now() >= sample.goodUntilMs || (exactly && sample.added + sample.dispatches > 0)) {
      sample.taking ??= this.#take(tenant, sample)
        .catch(failureLog.handler({ tenant }, 'cannot measure the backlog for its quota'))
        .finally(() => (sample.taking = undefined));
      await settlesWithin(clock, WAIT_MS, sample.taking);
    }
    // Open work must not count twice while its dispatch is in a backlog.
    const open = await this.#openWork.ofTenant(tenant, exactly);
    return sample.total + sample.added + Math.max(0, open - sample.dispatches);
  }

  /** What so many more events of a topic count against the tenant's BACKLOG quota. */
  chargesFor(tenant: string, topic: string, events: number): Charge[] {
    const amount = events * this.#copiesOf(tenant, topic);
    const existing = (exactly: boolean) => this.totalOf(tenant, exactly);
    return amount > 0 ? [{ resource: 'BACKLOG', amount, existing }] : [];
  }

  /**
   * The same for an ack's follow-ups. Only acks shrink a backlog, so at the quota they must still go
   * through: one takes the place of its event, and the rest may use the quota a second time.
   */
  chargesForFollowUps(tenant: string, topic: string, events: number): Charge[] {
    const amount = events * this.#copiesOf(tenant, topic) - 1;
    const existing = async (exactly: boolean) =>
      Math.floor((await this.totalOf(tenant, exactly)) / 2);
    return amount > 0 ? [{ resource: 'BACKLOG', amount: Math.ceil(amount / 2), existing }] : [];
  }

  /** How many times an event of this topic counts. */
  #copiesOf(tenant: string, topic: string): number {
    return this.#deps.catalog.countSubscriptionsTo(tenant, topic, (each) =>
      this.#isCharged(each, topic),
    );
  }

  add(tenant: string, topic: string, events: number): void {
    const sample = this.#samples.get(tenant);
    if (sample) sample.added += events * this.#copiesOf(tenant, topic);
  }

  /** Events that the ACL hides from a wildcard are never acked, so they must not use up the quota. */
  readonly #isCharged = ({ topic: pattern, createdBy }: Subscription, topic: string) =>
    !isWildcard(pattern) || this.#deps.gate.acl.stillLetsRead(createdBy, topic);

  async #take(tenant: string, sample: BacklogSample): Promise<void> {
    const { catalog, clock } = this.#deps;
    const startMs = clock.now();
    const { added } = sample;
    // Callers that come meanwhile use the last sample.
    sample.goodUntilMs = Infinity;
    try {
      const backlogs = await this.measure(tenant, catalog.subscriptions(tenant), this.#isCharged);
      sample.total = sum(backlogs, ({ backlog }) => backlog);
      sample.dispatches = sum(backlogs, ({ backlog, subscription }) =>
        this.#openWork.isDispatchedThrough(subscription.topic) ? backlog : 0,
      );
      sample.added -= added;
    } finally {
      const tookMs = Math.min(WAIT_MS, clock.now() - startMs);
      sample.goodUntilMs = clock.now() + Math.max(SAMPLE_MS, SAMPLE_COST_FACTOR * tookMs);
    }
  }
}
