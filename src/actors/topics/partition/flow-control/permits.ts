import { sum } from '../../../../lib/collections.js';
import { causeOf } from '../../../../lib/logger.js';
import { isTransient } from '../../../../model/errors.js';
import type { LimitName } from '../../../../model/subscription.js';
import type { ActorContext } from '../../../runtime/actor.js';
import type { TopicsDependencies } from '../../dependencies.js';
import { limiterAddress, type PermitRequest, type Permits } from '../../limiter/protocol.js';
import type { Cursor } from '../cursor/cursor.js';
import type { Candidate, Flows } from '../cursor/flows.js';
import { valuesOf } from '../cursor/policy.js';
import type { AttemptKind } from '../cursor/types.js';

/** A permit that is not used in this time is given back, or deliveries would bunch up. */
const PERMIT_MS = 100;
const RETRY_MS = 200;
/** How long the partitions have to report their open deliveries for a new concurrency limit. */
const REPORTS_MS = 250;
/** A request names about twice as many events as the last one could decide. */
const WANTED_MIN = 16;
const WANTED_MAX = 1024;

export interface PermitOptions {
  readonly context: ActorContext;
  readonly deps: Pick<TopicsDependencies, 'permitRequests'>;
  /** The subscription's incarnation. */
  readonly subscription: string;
  /** Has the cursor served in the next turn. */
  readonly wake: () => void;
}

interface OpenRequest {
  readonly candidates: readonly Candidate[];
  /** The values that were announced meanwhile, which may be news to the answer. */
  readonly freed: string[];
  /** Null if it failed. */
  answer?: Permits | null;
}

/**
 * A cursor's side of its subscription's limiter. It asks only for what a waiting consumer can take,
 * and has one request out at a time. Each says how many slots it holds, so a lost one needs no repair.
 */
export class PermitClient {
  readonly #cursor: Cursor;
  readonly #flows: Flows;
  readonly #options: PermitOptions;
  #request: OpenRequest | undefined;
  #wantedMax = WANTED_MAX;
  /** The slots of the last report, by value. */
  #held = new Map<string, number>();
  /** How many the limiter counts for this cursor. Undefined if that is not known. */
  #counted: number | undefined;
  #unused: string[] = [];
  /** When each batch of permits runs out, the earliest first. */
  readonly #granted: { readonly untilMs: number; readonly candidates: Candidate[] }[] = [];
  #retryAtMs = 0;
  #isDisposed = false;

  constructor(cursor: Cursor, flows: Flows, options: PermitOptions) {
    this.#cursor = cursor;
    this.#flows = flows;
    this.#options = options;
  }

  get isAsking(): boolean {
    return this.#request !== undefined;
  }

  /** By the cursor's clock. */
  get nextTurnAtMs(): number {
    if (this.#request?.answer !== undefined) return 0;
    const reportAtMs = !this.#request && this.#hasNews ? this.#retryAtMs : Infinity;
    return Math.min(reportAtMs, this.#granted[0]?.untilMs ?? Infinity);
  }

  dispose(): void {
    this.#isDisposed = true;
  }

  /** The limiter has yet to hear of the other partitions' open deliveries, so it would grant too many. */
  awaitReports(nowMs: number): void {
    this.#flows.pausedUntilMs = nowMs + REPORTS_MS;
  }

  /** The limiter has free slots for these values. Without any, it wants a report. */
  review(freed: readonly string[]): void {
    if (freed.length === 0) this.#counted = undefined;
    for (const value of freed) this.#endWait(value);
    this.#request?.freed.push(...freed);
  }

  /** Admits what the limiter has granted, and takes back what was not used in time. */
  receive(nowMs: number): void {
    const flows = this.#flows;
    for (let first; (first = this.#granted[0]); this.#granted.shift()) {
      const left = first.candidates.filter((candidate) => flows.isCurrent(candidate));
      if (left.length > 0 && first.untilMs > nowMs) break;
      for (const candidate of left) flows.giveBack(candidate);
      if (flows.policy.rateLimit)
        this.#unused.push(...left.map(({ flow }) => flow.values.rateLimit));
    }
    const { candidates, answer, freed = [] } = this.#request ?? {};
    if (!candidates || answer === undefined) return;
    this.#request = undefined;
    this.#retryAtMs = answer ? 0 : nowMs + RETRY_MS;
    if (answer) {
      this.#apply(candidates, answer, nowMs);
      for (const value of freed) this.#endWait(value);
    } else {
      for (const candidate of candidates) flows.giveBack(candidate);
      this.#counted = undefined;
      flows.pausedUntilMs = this.#retryAtMs;
    }
  }

  /** Asks for up to `max` permits, for the kinds of attempts in their order, or only reports. */
  request(kinds: readonly AttemptKind[], max: number, nowMs: number): void {
    if (this.#request || nowMs < this.#retryAtMs) return;
    const hasNews = this.#hasNews;
    if (!hasNews && (max <= 0 || !kinds.some((kind) => this.#flows.eligible(kind) > 0))) return;
    this.#countSlots();
    const candidates: Candidate[] = [];
    for (const kind of max > 0 ? kinds : []) {
      for (let next; candidates.length < this.#wantedMax && (next = this.#flows.next(kind));)
        candidates.push(next);
    }
    if (hasNews || candidates.length > 0) void this.#send({ candidates, freed: [] }, max);
  }

  /** Slots are gained only by permits, so the total shows whether any was given up. */
  get #hasNews(): boolean {
    const hasSlots = this.#flows.policy.concurrencyLimit !== null;
    const slots = this.#cursor.events.leases.open + this.#flows.admittedCount;
    return this.#unused.length > 0 || (hasSlots && slots !== this.#counted);
  }

  /** A value that has given up a slot may ask for it again in the same request. */
  #countSlots(): void {
    const { concurrencyLimit } = this.#flows.policy;
    const { leases } = this.#cursor.events;
    if (!concurrencyLimit) return;
    const held = new Map<string, number>();
    const add = (value: string, count: number) => held.set(value, (held.get(value) ?? 0) + count);
    if (concurrencyLimit.by) {
      for (const lease of leases.all())
        for (const { flow } of lease.openEvents()) add(valuesOf(flow ?? '').concurrencyLimit, 1);
    } else if (leases.open > 0) {
      add('', leases.open);
    }
    for (const { flow } of this.#flows.admitted()) add(flow.values.concurrencyLimit, 1);
    for (const [value, count] of this.#held)
      if ((held.get(value) ?? 0) < count) this.#endWait(value);
    this.#held = held;
    this.#counted = sum(held.values(), (count) => count);
  }

  #endWait(value: string): void {
    const flows = this.#flows;
    if (flows.policy.concurrencyLimit?.by) flows.waits.end('concurrencyLimit', value);
    else if (flows.heldBy === 'concurrencyLimit') flows.pausedUntilMs = this.#retryAtMs;
  }

  async #send(request: OpenRequest, max: number): Promise<void> {
    const { context, deps, subscription, wake } = this.#options;
    const { rateLimit, concurrencyLimit } = this.#flows.policy;
    const { actor, epoch } = context.fence;
    const wanted = request.candidates.map(
      ({ flow: { values } }) => [values.rateLimit, values.concurrencyLimit] as const,
    );
    this.#request = request;
    try {
      request.answer = await context.ask(limiterAddress(context.tenant, subscription), 'acquire', {
        partition: actor as PermitRequest['partition'],
        epoch,
        serial: ++deps.permitRequests.count,
        limits: { rateLimit, concurrencyLimit },
        held: [...this.#held],
        unused: this.#unused.splice(0),
        wanted,
        max,
      });
    } catch (error) {
      request.answer = null;
      if (!isTransient(error))
        context.logger.error({ actor, cause: causeOf(error) }, 'cannot ask for permits');
    }
    if (this.#isDisposed) return;
    wake();
    context.poke();
  }

  #apply(candidates: readonly Candidate[], { granted, refusals }: Permits, nowMs: number): void {
    const flows = this.#flows;
    const admitted = granted.flatMap((index) => candidates[index] ?? []);
    for (const candidate of admitted) {
      const value = candidate.flow.values.concurrencyLimit;
      if (flows.policy.concurrencyLimit) this.#held.set(value, (this.#held.get(value) ?? 0) + 1);
      candidate.flow.heldBy = flows.heldBy = undefined;
      flows.admit(candidate);
    }
    if (admitted.length > 0)
      this.#granted.push({ untilMs: nowMs + PERMIT_MS, candidates: admitted });
    if (this.#counted !== undefined) this.#counted += admitted.length;

    const untilMs = {
      rateLimit: new Map<string, number>(),
      concurrencyLimit: new Map<string, number>(),
    };
    for (const { limit, value, retryInMs } of refusals) {
      if (flows.policy[limit]?.by) {
        untilMs[limit].set(value, nowMs + retryInMs);
      } else if (flows.pausedUntilMs === 0 || limit === 'rateLimit') {
        flows.heldBy = limit;
        flows.pausedUntilMs = nowMs + retryInMs;
      }
    }
    const givenBack = candidates.map((each) => each.place === undefined && flows.giveBack(each));
    for (const flow of givenBack) {
      for (const limit of LIMITS) {
        const endMs = flow && untilMs[limit].get(flow.values[limit]);
        if (endMs) flows.waits.begin(flow, limit, endMs);
      }
    }
    if (candidates.length === 0) return;
    const decided = admitted.length + untilMs.rateLimit.size + untilMs.concurrencyLimit.size;
    this.#wantedMax = Math.min(WANTED_MAX, Math.max(WANTED_MIN, 2 * decided));
  }
}

const LIMITS: readonly LimitName[] = ['concurrencyLimit', 'rateLimit'];
