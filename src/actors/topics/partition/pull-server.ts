import { firstOf, sum } from '../../../lib/collections.js';
import type { Framing } from '../../../model/framing.js';
import type { Subscription } from '../../../model/subscription.js';
import type { ActorContext, Parked } from '../../runtime/actor.js';
import type { ActorClock } from '../../runtime/actor-clock.js';
import { headroomOf, keyMaxOf, keyWindowOf } from '../headroom.js';
import { type PartitionLog, SCAN_BYTES } from '../log/partition-log.js';
import {
  type CursorStatus,
  DECODING_ALLOWANCE_MS,
  type Leased,
  type Pull,
  type Pulled,
} from '../protocol.js';
import { assign, Batch, type Demand } from './cursor/assign.js';
import { kindOf } from './cursor/attempts.js';
import { ATTEMPT_KINDS, type AttemptKind, KINDS_TAKEN } from './cursor/types.js';
import type { CursorMeter } from './cursor-meter.js';
import type { CursorState } from './cursor-state.js';
import { countsAsReady, type ParkedPull, ParkedPulls } from './parked-pulls.js';

/** Pulls that are given free keys in one turn. The rest get theirs in the next. */
const PULLS_PER_TURN = 256;
const NOT_READY = { ready: false, lastAttemptReady: false };

interface PullServerOptions {
  readonly context: ActorContext;
  readonly log: PartitionLog;
  readonly actorClock: ActorClock;
}

/** What the pulls are served under in one turn. */
export interface Serving {
  readonly subscription: Subscription;
  readonly framing: Framing | undefined;
}

/** Finds more ready events for consumers that lack so many. Resolves to false if it has none. */
export interface Supply {
  refill(missing: number): Promise<boolean>;
}

/** Answers one cursor's pulls. In a turn it looks only at those that something concerns. */
export class PullServer {
  readonly pulls = new ParkedPulls();
  readonly #options: PullServerOptions;
  readonly #state: CursorState;
  readonly #meter: CursorMeter;
  #isOpen = true;

  constructor(state: CursorState, meter: CursorMeter, options: PullServerOptions) {
    this.#state = state;
    this.#meter = meter;
    this.#options = options;
  }

  /** A pull that is parked could be given something. */
  get hasWork(): boolean {
    const { pulls } = this;
    const { free } = this.#state.cursor.events.schedule;
    const canLease = (kind: AttemptKind) => free[kind].size > 0 && pulls.takersOf(kind).size > 0;
    return pulls.concerned.size > 0 || ATTEMPT_KINDS.some(canLease);
  }

  /** How many events the pulls can take now. Looking ahead reads payloads, so their size counts too. */
  get demand(): number {
    const { pulls } = this;
    const { firstOffset, endOffset, bytes } = this.#options.log.extent;
    if (bytes === 0) return pulls.demand;
    const eventsPerAnswer = Math.ceil((SCAN_BYTES * (endOffset - firstOffset)) / bytes);
    const takers = Math.max(1, pulls.takersOf('ordinary').size);
    return Math.min(pulls.demand, takers * Math.max(1, eventsPerAnswer));
  }

  park(pull: Pull): Parked<Pulled> {
    const { context } = this.#options;
    const parked = context.park<Pulled>();
    this.pulls.add(
      pull,
      parked,
      context.clock.now() + pull.waitMs,
      this.#state.cursor.policy.flows?.isLimited,
    );
    return parked;
  }

  /** The pull gets nothing more, and is answered in this turn. */
  recall(puller: string): void {
    const old = this.pulls.of(puller);
    if (!old) return;
    this.pulls.delete(old);
    this.pulls.add({ ...old.pull, max: 0 }, old.parked, 0);
  }

  /** Answers a pull that nobody is waiting for any more. */
  cancel(parked: ParkedPull | undefined, generation: number): void {
    if (!parked) return;
    this.pulls.delete(parked);
    parked.parked.answer({ generation, leased: null, status: { open: 0, ...NOT_READY } });
  }

  /** Brings the pulls' room up to date. Unless it `isOpen`, nothing is leased or announced. */
  review(isOpen: boolean): void {
    const { pulls } = this;
    const { leases, schedule } = this.#state.cursor.events;
    if (isOpen !== this.#isOpen) pulls.concernAll();
    this.#isOpen = isOpen;
    pulls.concernChanged(leases.changedAccounts, schedule.changedHolders);
    for (const parked of pulls.concerned) {
      const { pull } = parked;
      const { holder, max, window } = pull;
      const open = leases.openFor(holder.account);
      const room = this.#isServed(pull) ? Math.max(0, Math.min(max, window - open)) : 0;
      // A connection's partitions fill their shares at the same time, so each leaves headroom too.
      const ownWindow = holder.isConnection ? window - headroomOf(window) : window;
      const keyRoom = Math.min(room, Math.min(ownWindow, keyWindowOf(pull)) - open);
      pulls.setRoom(parked, room, Math.max(0, keyRoom));
    }
  }

  /** Leases what the pulls can take, and answers those that got events. */
  async lease(serving: Serving, supply: Supply): Promise<void> {
    const { pulls } = this;
    const { cursor } = this.#state;
    const { schedule } = cursor.events;
    if (!this.hasWork && schedule.exhausted.size === 0) return;
    // Two more than there are keys for: those that have waited long show that keys should change hands.
    const inLine = ATTEMPT_KINDS.flatMap((kind) =>
      firstOf(pulls.takersOf(kind), Math.min(PULLS_PER_TURN, schedule.expected(kind) + 2)),
    );
    const takers = [...new Set([...inLine, ...pulls.concerned])].filter(({ room }) => room > 0);
    const batches = takers.map((parked) => new Batch(demandOf(parked)));
    const isShort = (batch: Batch) => batch.hasRoom(Math.max(1, batch.demand.keyRoom));
    // Watchers too must hear if there is more.
    const needsMore = () => (batches.length > 0 ? batches.some(isShort) : schedule.readyKeys === 0);
    const missing = () =>
      sum(batches.filter(isShort), ({ demand, events }) => demand.events - events.length);
    do assign(cursor, batches, pulls.takersOf('ordinary').size);
    while (needsMore() && (await supply.refill(missing())));
    for (const [index, batch] of batches.entries()) {
      const parked = takers[index];
      if (!parked) continue;
      const leased = batch.events.length > 0 ? await this.#load(batch, parked.pull, serving) : null;
      const needsBytes = batch.events.length === 0 ? batch.refusedBytes : undefined;
      if (leased ?? needsBytes) this.#answer(parked, serving, { leased, needsBytes });
    }
  }

  /**
   * Answers the pulls whose status has changed, or whose time is up. While it `isDeciding` what may
   * go out, those that have room are kept for a while, so that even one that does not wait gets it.
   */
  announce(serving: Serving, isDeciding = false): void {
    const { pulls } = this;
    const { schedule } = this.#state.cursor.events;
    const nowMs = this.#options.context.clock.now();
    if (!isDeciding) pulls.endHolds();
    for (const kind of ATTEMPT_KINDS)
      pulls.concernAudience(kind, this.#isOpen ? schedule.expected(kind) : 0, nowMs);
    const answer = (parked: ParkedPull) => {
      if (!isDeciding || !pulls.hold(parked, nowMs)) this.#answer(parked, serving);
    };
    for (const parked of pulls.concerned)
      if (!isSame(this.#statusFor(parked.pull), parked.pull.known)) answer(parked);
    pulls.concerned.clear();
    for (let overdue; (overdue = pulls.firstOverdue(nowMs));) answer(overdue);
  }

  #answer(
    parked: ParkedPull,
    { subscription: { generation } }: Serving,
    { leased = null, needsBytes }: Partial<Pulled> = {},
  ): void {
    this.pulls.delete(parked);
    const status = this.#statusFor(parked.pull);
    const { isShared, extent } = this.#options.log;
    const { isEmpty, cursor } = this.#state;
    const isCaughtUp = !isShared && isEmpty && cursor.read.position >= extent.endOffset;
    const caughtUpAt = isCaughtUp ? extent.endOffset : undefined;
    parked.parked.answer({ generation, leased, needsBytes, status, caughtUpAt });
  }

  /** Reads a batch's events from the log, and starts its lease. */
  async #load(batch: Batch, pull: Pull, serving: Serving): Promise<Leased | null> {
    const { log, actorClock } = this.#options;
    const { cursor } = this.#state;
    const { options } = serving.subscription;
    const framing = options.decode ? serving.framing : undefined;
    batch.events.sort((a, b) => a.offset - b.offset);
    const logged = await log.reader.lookUp(batch.events.map(({ offset }) => offset));
    // The read can take long, so the lease starts after it.
    const leaseMs =
      Math.max(pull.leaseMs, options.ackTimeoutMs) + (framing ? DECODING_ALLOWANCE_MS : 0);
    cursor.events.leases.setEnd(batch.lease, actorClock.now() + leaseMs);
    const leased: Leased = {
      offsets: [],
      attempts: [],
      deliveryCounts: [],
      texts: [],
      traces: [],
      isSuspect: batch.events
        .slice(0, 1)
        .some((first) => kindOf(first, cursor.policy) === 'suspect'),
      framing,
    };
    batch.events.forEach((queued, index) => {
      const event = logged[index];
      const isTrimmed = queued.offset < log.extent.firstOffset;
      if (!event) return cursor.drop(queued, isTrimmed ? 'lostToRetention' : 'unreadable');
      leased.offsets.push(queued.offset);
      leased.attempts.push(queued.failures + 1);
      leased.deliveryCounts.push(queued.deliveryCount);
      leased.texts.push(event.json);
      leased.traces.push(event.trace);
    });
    this.#meter.delivered(leased.deliveryCounts, logged[0]?.timeMs);
    return leased.offsets.length > 0 ? leased : null;
  }

  #statusFor(pull: Pull): CursorStatus {
    const { leases, schedule } = this.#state.cursor.events;
    const open = leases.openFor(pull.holder.account);
    if (!this.#isServed(pull)) return { open, ...NOT_READY };
    const own = schedule.holders.get(pull.holder.id)?.ready.first;
    const hasOwn = own !== undefined && own.leases < keyMaxOf(pull) && open < keyWindowOf(pull);
    const status = { open, ready: hasOwn, lastAttemptReady: false };
    for (const kind of ATTEMPT_KINDS) {
      if (schedule.expected(kind) > 0)
        status[countsAsReady(pull, kind) ? 'ready' : 'lastAttemptReady'] = true;
    }
    return status;
  }

  /** A worker's pulls stay parked after it has died, and must not be given anything. */
  #isServed({ holder }: Pull): boolean {
    return this.#isOpen && this.#options.context.isAlive(holder.workerId);
  }
}

function demandOf({ pull, room, keyRoom }: ParkedPull): Demand {
  const { holder, serial, maxBytes = Infinity, lastAttempts } = pull;
  const grant = { holder, serial };
  return {
    grant,
    events: room,
    bytes: maxBytes,
    keyRoom,
    keyMax: keyMaxOf(pull),
    kinds: KINDS_TAKEN[lastAttempts],
  };
}

function isSame(status: CursorStatus, known: CursorStatus | null): boolean {
  return (
    status.open === known?.open &&
    status.ready === known.ready &&
    status.lastAttemptReady === known.lastAttemptReady
  );
}
