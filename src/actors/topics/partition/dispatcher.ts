import { isDeepStrictEqual } from 'node:util';
import { compileFilters, type Predicate } from '../../../model/filter/index.js';
import type { Framing } from '../../../model/framing.js';
import type { Subscription } from '../../../model/subscription.js';
import type { ActorContext, Parked } from '../../runtime/actor.js';
import type { LoggedEvent, PartitionLog } from '../log/partition-log.js';
import {
  type CursorStatus,
  DECODING_ALLOWANCE_MS,
  type Disconnect,
  type Leased,
  type Pull,
  type Pulled,
  type Settle,
} from '../protocol.js';
import { assign, type Consumer, type Remaining, shortfall } from './cursor/assign.js';
import { Cursor } from './cursor/cursor.js';
import { findReady, type ReadyEvent, type ReadyEvents } from './cursor/ready-events.js';
import { CURSOR_KEYS, cursorFormat, fromStored, toStored } from './cursor/stored.js';
import type { CursorEnvironment, LeaseHolder, PullGrant } from './cursor/types.js';
import { CursorMeter } from './cursor-meter.js';
import { DroppedOffsets } from './dropped-offsets.js';

/** Events that are read at a time, at least. Fewer would mean more calls of `findReady`. */
const READ_AHEAD_EVENTS = 1000;
/** Reads in one turn. A filter that skips a long way must not hold up the partition's writes. */
const READS_PER_TURN = 8;
/** Filters were checked when they were accepted; a lower limit since then must not undo that. */
const ACCEPTED = { nesting: Infinity, filterBytes: Infinity };

interface DispatcherOptions {
  readonly context: ActorContext;
  readonly log: PartitionLog;
  /** The topic's name. */
  readonly topic: string;
  readonly unsettledMax: number;
  /** The offset at which a subscription's current generation starts in this partition. */
  readonly startOf: (subscription: Subscription) => number;
}

interface ParkedPull {
  readonly pull: Pull;
  readonly parked: Parked<Pulled>;
  readonly deadlineMs: number;
}

/** One subscription within one partition: it feeds the cursor from the log and serves the pulls. */
export class Dispatcher {
  readonly cursor: Cursor;
  readonly #options: DispatcherOptions;
  #subscription: Subscription;
  #matches: Predicate | undefined;
  readonly #meter: CursorMeter;
  readonly #dropped: DroppedOffsets;
  /** By puller. One that was just served comes back at the end, so consumers take turns. */
  readonly #pulls = new Map<string, ParkedPull>();

  constructor(subscription: Subscription, options: DispatcherOptions) {
    this.#options = options;
    this.#subscription = subscription;
    this.#matches = filterOf(subscription);
    const { state, fence, clock } = options.context;
    const { incarnation, generation } = subscription;
    const stored = state.get(CURSOR_KEYS + incarnation, cursorFormat);
    const position = options.startOf(subscription);
    this.cursor = new Cursor(subscription.options, stored ? fromStored(stored) : { position });
    this.#meter = new CursorMeter(options.context, options.topic, this.cursor.counts);
    if (stored && stored.generation !== generation) this.cursor.seek(position);
    this.#dropped = new DroppedOffsets(state, incarnation, generation, this.cursor);
    if (stored && stored.epoch !== fence.epoch) this.cursor.takeOver(clock.now());
  }

  get subscription(): Subscription {
    return this.#subscription;
  }

  get topic(): string {
    return this.#options.topic;
  }

  get isAwaited(): boolean {
    return this.#pulls.size > 0;
  }

  /** Where the subscription's current generation starts. */
  get start(): number {
    return this.#options.startOf(this.#subscription);
  }

  wants(event: LoggedEvent): boolean {
    const { note } = event;
    return note?.kind === 'replay'
      ? note.subscriptionId === this.#subscription.id
      : (this.#matches?.(event.attributes) ?? true);
  }

  /** Why a settled event was not acked, if it was not. */
  causeOfDrop(offset: number): ReturnType<DroppedOffsets['causeAt']> {
    this.#storeDropped();
    return this.#dropped.causeAt(this.#subscription.generation, offset);
  }

  redefine(subscription: Subscription): void {
    const before = this.#subscription;
    if (subscription === before) return;
    const { generation, options } = subscription;
    const { cursor } = this;
    this.#subscription = subscription;
    this.#matches = filterOf(subscription);
    cursor.policy = options;
    if (generation !== before.generation) cursor.seek(this.#options.startOf(subscription));
    if (!isDeepStrictEqual(options.filters, before.options.filters)) cursor.rewind();
    if (options.webhook?.url !== before.options.webhook?.url) cursor.endDelays();
  }

  /** A webhook's events wait for its endpoint, which the operator has just said is up. */
  unblock(): void {
    this.cursor.unblock();
    if (this.#subscription.options.webhook) this.cursor.endDelays();
  }

  /** The subscription, or the topic, has been deleted. */
  cancelPulls(): void {
    for (const puller of this.#pulls.keys()) this.#cancel(puller);
  }

  pull(pull: Pull, env: CursorEnvironment): Parked<Pulled> {
    const { puller } = pull.holder;
    this.#cancel(puller);
    if (pull.lostAfter !== null) {
      this.cursor.revoke(env, (grant) => (wasLost(grant, pull) ? { release: true } : undefined));
    }
    const parked = this.#options.context.park<Pulled>();
    this.#pulls.set(puller, { pull, parked, deadlineMs: env.nowMs + pull.waitMs });
    return parked;
  }

  recall(puller: string): void {
    const parked = this.#pulls.get(puller);
    if (!parked) return;
    this.#pulls.set(puller, { ...parked, pull: { ...parked.pull, max: 0 }, deadlineMs: 0 });
  }

  disconnect({ puller, blameThrough }: Disconnect, env: CursorEnvironment): void {
    this.#cancel(puller);
    this.cursor.revoke(env, ({ holder, serial }) => {
      if (holder.puller !== puller) return undefined;
      return serial <= blameThrough ? { reason: 'connection lost' } : { release: true };
    });
  }

  /** Returns the indexes of the leases that were stale. */
  settle({ generation, leases, settlement }: Settle, env: CursorEnvironment): number[] {
    const { cursor } = this;
    const unsettled = cursor.size;
    const stale: number[] = [];
    const current = leases.filter((lease, index) => {
      const isCurrent =
        generation === this.#subscription.generation &&
        (settlement.kind === 'ack' ? cursor.ack(lease) : cursor.holds(lease));
      if (!isCurrent) stale.push(index);
      return isCurrent;
    });
    this.#meter.count('acked_events', unsettled - cursor.size);
    if (settlement.kind === 'nack') {
      cursor.nack(current, settlement, env);
      this.#meter.count('nacked_events', current.length);
    }
    if (settlement.kind === 'reject') {
      leases.forEach((lease, index) => {
        if (!stale.includes(index)) cursor.reject(lease, settlement.reasons[index] ?? '');
      });
    }
    if (settlement.kind === 'extend') {
      const leaseMs = settlement.ackTimeoutMs ?? this.#subscription.options.ackTimeoutMs;
      for (const lease of current) cursor.extend(lease, env.nowMs + leaseMs);
    }
    return stale;
  }

  /** Leases what the pulls can take, and answers those that got events or whose status changed. */
  async serve(
    nowMs: number,
    topicFraming: Framing | undefined,
  ): Promise<{ nextTurnAtMs: number; wakeAtMs: number }> {
    const { ackTimeoutMs, decode } = this.#subscription.options;
    const framing = decode ? topicFraming : undefined;
    const decodingMs = framing ? DECODING_ALLOWANCE_MS : 0;
    const pulls = [...this.#pulls.values()];
    const consumers = pulls.map(({ pull }) => this.#consumerOf(pull));
    const { ready, nextLeaseEndMs, nextRetryMs, isCutShort } = await this.#readAhead(
      consumers,
      nowMs,
    );
    const { batches, remaining } = assign(ready, consumers);

    let wakeAtMs = nextLeaseEndMs;
    let nextTurnAtMs = isCutShort ? nowMs : Infinity;
    for (const [index, { pull, parked, deadlineMs }] of pulls.entries()) {
      const offered = batches[index] ?? [];
      let bytes = 0;
      const batch = offered.filter(
        ({ event }) => (bytes += event.bytes) <= (pull.maxBytes ?? Infinity),
      );
      const needsBytes = batch.length === 0 ? offered[0]?.event.bytes : undefined;
      const leaseMs = decodingMs + Math.max(pull.leaseMs, ackTimeoutMs);
      const leased = batch.length > 0 ? await this.#lease(batch, pull, leaseMs, framing) : null;
      const status = { ...this.#statusFor(pull, remaining) };
      if (batch.length < offered.length) {
        status[pull.lastAttempts === 'only' ? 'lastAttemptReady' : 'ready'] = true;
        nextTurnAtMs = nowMs;
      }
      if (batch.length > 0) wakeAtMs = Math.min(wakeAtMs, nowMs + leaseMs);
      if (offered.length > 0 || deadlineMs <= nowMs || !isSame(status, pull.known)) {
        this.#pulls.delete(pull.holder.puller);
        const { generation } = this.#subscription;
        parked.answer({ generation, leased, needsBytes, status, caughtUpAt: this.#caughtUpAt });
      } else {
        nextTurnAtMs = Math.min(nextTurnAtMs, deadlineMs, nextRetryMs);
      }
    }

    const snapshot = this.cursor.takeSnapshot();
    if (snapshot) {
      this.#meter.dropped(snapshot.counts);
      this.#storeDropped();
      const { state, fence } = this.#options.context;
      const { incarnation, generation } = this.#subscription;
      const stored = { ...toStored(generation, snapshot), epoch: fence.epoch };
      state.set(CURSOR_KEYS + incarnation, cursorFormat, stored);
    }
    return { nextTurnAtMs, wakeAtMs };
  }

  #storeDropped(): void {
    const { firstOffset } = this.#options.log.extent;
    this.#dropped.add(this.#subscription.generation, this.cursor.takeDropped(), firstOffset);
  }

  /** Reads no further than the pulls need, so a backlog without consumers costs no memory. */
  async #readAhead(
    consumers: readonly Consumer[],
    nowMs: number,
  ): Promise<ReadyEvents & { isCutShort: boolean }> {
    const { log, unsettledMax } = this.#options;
    const { cursor } = this;
    for (let reads = 0; ; reads++) {
      const found = findReady(cursor.unsettled(), cursor.policy, nowMs);
      if (this.#subscription.pausedFor !== null) return { ...found, ready: [], isCutShort: false };
      const room = unsettledMax - cursor.size;
      const canRead = room > 0 && cursor.position < log.extent.endOffset;
      const wanted = canRead ? shortfall(found.ready, consumers) : 0;
      if (wanted <= 0 || reads === READS_PER_TURN) return { ...found, isCutShort: wanted > 0 };

      const count = Math.min(room, Math.max(wanted, READ_AHEAD_EVENTS));
      const { events, nextOffset } = await log.reader.scan(cursor.position, count);
      for (const event of events) this.#read(event, nowMs);
      cursor.skipTo(nextOffset, this.#causeOfGaps);
    }
  }

  #read(event: LoggedEvent, nowMs: number): void {
    const { offset, key, bytes, expiresAtMs } = event;
    const { cursor } = this;
    cursor.skipTo(offset, this.#causeOfGaps);
    if (!this.wants(event)) cursor.skipTo(offset + 1);
    else if (expiresAtMs < nowMs) cursor.skipTo(offset + 1, 'expired');
    else cursor.admit(offset, key, bytes, expiresAtMs);
  }

  async #lease(
    batch: readonly ReadyEvent[],
    { holder, serial }: Pull,
    leaseMs: number,
    framing: Framing | undefined,
  ): Promise<Leased | null> {
    const grant = { holder, serial };
    const { log, context } = this.#options;
    const events = await log.reader.lookUp(batch.map(({ event }) => event.offset));
    // The read can take long, so the lease starts after it.
    const untilMs = context.clock.now() + leaseMs;
    const leased: Leased = {
      offsets: [],
      attempts: [],
      deliveryCounts: [],
      texts: [],
      traces: [],
      framing,
    };
    batch.forEach(({ event: { offset } }, index) => {
      const event = events[index];
      if (!event) return this.cursor.drop(offset, 'unreadable');
      const { failures, deliveryCount } = this.cursor.lease(offset, grant, untilMs);
      leased.offsets.push(offset);
      leased.attempts.push(failures + 1);
      leased.deliveryCounts.push(deliveryCount);
      leased.texts.push(event.json);
      leased.traces.push(event.trace);
    });
    this.#meter.delivered(leased.deliveryCounts, events[0]?.timeMs);
    return leased.offsets.length > 0 ? leased : null;
  }

  #consumerOf({ holder, max, window, lastAttempts }: Pull): Consumer {
    const room = Math.max(0, Math.min(max, window - this.cursor.openFor(holder.account)));
    return { holder: holder.id, wants: this.#isServed(holder) ? room : 0, lastAttempts };
  }

  #statusFor({ holder, lastAttempts }: Pull, remaining: Remaining): CursorStatus {
    return {
      open: this.cursor.openFor(holder.account),
      ...(this.#isServed(holder)
        ? remaining({ holder: holder.id, lastAttempts })
        : { ready: false, lastAttemptReady: false }),
    };
  }

  /** A node's pulls stay parked after it has died, and must not be given anything. */
  #isServed({ processId }: LeaseHolder): boolean {
    return this.#options.context.isAlive(processId);
  }

  /** Answers a pull that nobody is waiting for any more. */
  #cancel(puller: string): void {
    const status = { open: 0, ready: false, lastAttemptReady: false };
    const { generation } = this.#subscription;
    this.#pulls.get(puller)?.parked.answer({ generation, leased: null, status });
    this.#pulls.delete(puller);
  }

  get #caughtUpAt(): number | undefined {
    const { isShared, extent } = this.#options.log;
    return !isShared && this.cursor.settledBefore >= extent.endOffset
      ? extent.endOffset
      : undefined;
  }

  get #causeOfGaps(): 'unreadable' | undefined {
    return this.#options.log.isDense ? 'unreadable' : undefined;
  }
}

/** A pull that waited for an owner can be overtaken, and knows nothing of the pulls after it. */
function wasLost({ holder, serial }: PullGrant, pull: Pull): boolean {
  if (pull.lostAfter === null || holder.puller !== pull.holder.puller) return false;
  const isPredecessor = holder.isConnection && holder.id !== pull.holder.id;
  return isPredecessor || (serial > pull.lostAfter && serial < pull.serial);
}

function filterOf({ options: { filters } }: Subscription): Predicate | undefined {
  return filters.length > 0 ? compileFilters(filters, ACCEPTED) : undefined;
}

function isSame(status: CursorStatus, known: CursorStatus | null): boolean {
  return (
    status.open === known?.open &&
    status.ready === known.ready &&
    status.lastAttemptReady === known.lastAttemptReady
  );
}
