import type { LeaseHolder } from '../actors/topics/partition/cursor/types.js';
import { deferred } from '../lib/async.js';
import { Alarm, type Clock } from '../lib/clock.js';
import { shareOf, sum } from '../lib/collections.js';
import { bytesOf, type DeliveryBatch } from './batch.js';
import { isSetAside } from './budget/pull-window.js';
import type { ParkedPolls } from './parked-polls.js';
import { PARK_MS, type Puller } from './puller.js';
import { DELIVERING_SOURCES_MAX, type Source } from './source.js';

/** Payloads after which a response takes no more. */
const RESPONSE_BYTES = 4 * 1024 * 1024;
/** How long a delivery may wait for those of other sources, and what part of its lease at most. */
const HOLD_MS_MAX = 1000;
const HOLD_SHARE_OF_LEASE = 0.1;
/** How long a recalled pull is waited for. It most likely has nothing, so this is short. */
const RECALL_MS = 100;

export interface ResponseDependencies {
  readonly clock: Clock;
  readonly puller: Puller;
  readonly parkedPolls: ParkedPolls;
  /** They answered too late for a response. Each gets one to itself, so that it is not starved. */
  readonly lateSources: WeakSet<Source>;
  /** It is time to call `advance` again. */
  readonly onChange: () => void;
}

/**
 * - `idle`: it has nothing, and no source has anything for it.
 * - `pulling`: it waits for answers that should come at once.
 * - `complete`: it takes no more. If it is empty, the poll needs another.
 */
type Progress = 'idle' | 'pulling' | 'complete';

/**
 * The deliveries for one poll's response, and the pulls that fetch them. Together those never ask
 * for more than it can carry. Its leases are already running, so it completes soon after the first.
 * Otherwise a slow partition would let the leases of the others expire.
 */
export class PollResponse {
  readonly #deps: ResponseDependencies;
  readonly #holder: LeaseHolder;
  readonly #batches: DeliveryBatch[] = [];
  /** Those that are unanswered, each with the number of events that it asks for. */
  readonly #pulls = new Map<Source, number>();
  /** Those of them that wait for events, and have not been recalled. */
  readonly #parked = new Set<Source>();
  readonly #holdAlarm: Alarm;
  readonly #recallAlarm: Alarm;
  readonly #closed = deferred();
  #isOpen = true;
  #isForOneSource = false;
  #count = 0;
  #bytes = 0;

  constructor(deps: ResponseDependencies, holder: LeaseHolder) {
    const giveUp = () => {
      this.#isOpen = false;
      deps.onChange();
    };
    this.#deps = deps;
    this.#holder = holder;
    this.#holdAlarm = new Alarm(deps.clock, giveUp);
    this.#recallAlarm = new Alarm(deps.clock, giveUp);
  }

  get isEmpty(): boolean {
    return this.#count === 0;
  }

  /** Takes the next step. `free` is what is left of the client's window. */
  advance(max: number, free: number, mayWait: boolean): Progress {
    if (!this.#isOpen) return 'complete';
    for (const source of this.#pulls.keys()) if (!source.pending?.window) this.#forget(source);
    if (this.#pulls.size > this.#parked.size) return 'pulling';
    this.#recallAlarm.clear();

    const { isEmpty } = this;
    const isFull = !isEmpty && (this.#isForOneSource || this.#bytes >= RESPONSE_BYTES);
    const room = isFull ? 0 : Math.max(0, Math.min(free, max - this.#count));
    const sources = room > 0 ? this.#deps.puller.sources.filter(mayPull) : [];
    const alone = isEmpty ? sources.find((source) => this.#goesAlone(source)) : undefined;
    const ready = sources.filter((source) => source.ready);
    const unclaimed = room - sum(this.#pulls.values(), (count) => count);

    // The response before this one has filled the window, and is about to leave it.
    if (room > 0 && isEmpty && ready.length === 0 && this.#deps.puller.sources.some(isSetAside))
      return 'pulling';
    if (mayWait && isEmpty && !alone && ready.length === 0 && unclaimed >= 0) {
      this.#park(sources, unclaimed);
      return 'idle';
    }
    this.#isForOneSource = alone !== undefined;
    if (this.#parked.size > 0) this.#recallParked();
    else if (alone?.lastAttemptReady) this.#pull(alone, 1, 'only', 0);
    else if (alone) this.#pull(alone, room, 'never', 0);
    else if (ready.length > 0) this.#share(ready, room, 0);
    else return isEmpty ? 'idle' : 'complete';
    return 'pulling';
  }

  /** Has all its pulls answered now. That also ends a wait for the node's budget. */
  recallAll(): void {
    this.#recallParked();
    for (const source of this.#pulls.keys())
      if (source.pending?.window) this.#deps.puller.recall(source);
  }

  /** What arrives after this is given back. */
  close(): DeliveryBatch[] {
    this.#isOpen = false;
    this.recallAll();
    this.#holdAlarm.clear();
    this.#recallAlarm.clear();
    this.#closed.resolve();
    return this.#batches;
  }

  #goesAlone(source: Source): boolean {
    return source.lastAttemptReady || (source.ready && this.#deps.lateSources.has(source));
  }

  /** With many sources, a share of the room for each would be small, and the recalls many. */
  #park(sources: readonly Source[], room: number): void {
    const { puller, parkedPolls } = this.#deps;
    if (room === 0 || puller.sourceCount > DELIVERING_SOURCES_MAX) return;
    const known = sources.filter(({ isKnown }) => isKnown);
    for (const source of this.#share(
      parkedPolls.choose(known, this.#parked.size > 0),
      room,
      PARK_MS,
    )) {
      this.#parked.add(source);
      parkedPolls.count(source, 1);
    }
  }

  /** Divides the room among the first of the sources, and returns those. */
  #share(sources: readonly Source[], room: number, waitMs: number): Source[] {
    const chosen = sources.slice(0, Math.min(room, DELIVERING_SOURCES_MAX));
    for (const [index, source] of chosen.entries())
      this.#pull(source, shareOf(room, chosen.length, index), 'never', waitMs);
    return chosen;
  }

  #pull(source: Source, max: number, lastAttempts: 'only' | 'never', waitMs: number): void {
    const { puller, lateSources, onChange } = this.#deps;
    const window = source.open + max;
    const options = { holder: this.#holder, max, window, lastAttempts, leaseMs: 0, waitMs };
    lateSources.delete(source);
    this.#pulls.set(source, max);
    void puller.pull(source, options, (batch) => this.#add(source, batch)).then(onChange);
  }

  /** Resolves when the batch has left the response. */
  #add(source: Source, batch: DeliveryBatch): Promise<void> {
    const { clock, puller, lateSources } = this.#deps;
    if (this.#isOpen) {
      this.#batches.push(batch);
      this.#count += batch.deliveries.length;
      this.#bytes += bytesOf(batch);
      const { ackTimeoutMs } = source.subscription.options;
      const holdMs = Math.min(HOLD_MS_MAX, ackTimeoutMs * HOLD_SHARE_OF_LEASE);
      this.#holdAlarm.ringBy(clock.now() + holdMs);
    } else {
      lateSources.add(source);
      puller.release(batch);
    }
    return this.#closed.promise;
  }

  #recallParked(): void {
    const { clock, puller } = this.#deps;
    for (const source of this.#parked) {
      this.#unpark(source);
      puller.recall(source);
      this.#recallAlarm.ringBy(clock.now() + RECALL_MS);
    }
  }

  #forget(source: Source): void {
    this.#pulls.delete(source);
    this.#unpark(source);
  }

  #unpark(source: Source): void {
    if (this.#parked.delete(source)) this.#deps.parkedPolls.count(source, -1);
  }
}

function mayPull({ pending, isBackingOff }: Source): boolean {
  return !pending?.window && !isBackingOff;
}
