import { entryOf, firstOf, toggle } from '../../../lib/collections.js';
import { Heap, type HeapEntry } from '../../../lib/heap.js';
import type { Parked } from '../../runtime/actor.js';
import type { Pull, Pulled } from '../protocol.js';
import { ATTEMPT_KINDS, type AttemptKind, KINDS_TAKEN } from './cursor/types.js';

/** How long those who were told of ready events have to come for them, before more are told. */
const ANNOUNCE_MS = 10;
/** How long the answer to a pull is put off at most, until the cursor knows what it may lease. */
const HOLD_MS_MAX = 1000;

export interface ParkedPull {
  readonly pull: Pull;
  readonly parked: Parked<Pulled>;
  deadline: HeapEntry<string>;
  /** How many events it can take, and how many of those from keys that have events out. */
  room: number;
  keyRoom: number;
}

/** Whether a consumer's status calls events of this kind `ready`, or else `lastAttemptReady`. */
export function countsAsReady({ lastAttempts }: Pull, kind: AttemptKind): boolean {
  const kinds: readonly AttemptKind[] =
    KINDS_TAKEN[lastAttempts === 'only' ? 'never' : lastAttempts];
  return kinds.includes(kind);
}

/** The pulls that one kind of ready event concerns. */
class Audience {
  /** Those that can take it, in the order in which they came, so that consumers take turns. */
  readonly takers = new Set<ParkedPull>();
  /** They have not heard of it. Nothing says that they would come for it, so all are told. */
  readonly idle = new Set<ParkedPull>();
  /** These would, so only as many are told as it takes. */
  readonly waiting = new Set<ParkedPull>();
  /** They may be holding back other events for it, so they must hear when it has gone. */
  readonly holdingBack = new Set<ParkedPull>();
  #round = 0;
  #nextAtMs = 0;

  /** When `toTell` has more to give, if events stay ready. */
  get nextAtMs(): number {
    return this.#round > 0 && this.waiting.size > 0 ? this.#nextAtMs : Infinity;
  }

  delete(pull: ParkedPull): void {
    this.idle.delete(pull);
    this.waiting.delete(pull);
    this.holdingBack.delete(pull);
  }

  /** One for each ready key, and twice as many each time that they do not take them all. */
  toTell(readyKeys: number, nowMs: number): ParkedPull[] {
    if (readyKeys === 0) {
      this.#round = this.#nextAtMs = 0;
      return [...this.holdingBack];
    }
    if (this.waiting.size === 0 || nowMs < this.#nextAtMs) return [...this.idle];
    this.#nextAtMs = nowMs + ANNOUNCE_MS;
    return [...this.idle, ...firstOf(this.waiting, readyKeys * 2 ** this.#round++)];
  }
}

/** The pulls that are parked at one cursor, filed by what concerns each, so that none is walked. */
export class ParkedPulls {
  /** Something has happened that may change their answer. The dispatcher clears it. */
  readonly concerned = new Set<ParkedPull>();
  /** The sum of the pulls' `room`. */
  demand = 0;
  readonly #byPuller = new Map<string, ParkedPull>();
  readonly #byHolder = new Map<string, ParkedPull>();
  readonly #byAccount = new Map<string, Set<ParkedPull>>();
  /** With the deadline that each had before. */
  readonly #held = new Map<ParkedPull, number>();
  readonly #deadlines = new Heap<string>();
  readonly #audiences = { ordinary: new Audience(), last: new Audience(), suspect: new Audience() };

  get size(): number {
    return this.#byPuller.size;
  }

  /** On the steady clock, when a pull must be answered or told of events. */
  get nextAtMs(): number {
    const { ordinary, last, suspect } = this.#audiences;
    return Math.min(
      this.#deadlines.firstPriority,
      ordinary.nextAtMs,
      last.nextAtMs,
      suspect.nextAtMs,
    );
  }

  values(): ParkedPull[] {
    return [...this.#byPuller.values()];
  }

  of(puller: string): ParkedPull | undefined {
    return this.#byPuller.get(puller);
  }

  takersOf(kind: AttemptKind): ReadonlySet<ParkedPull> {
    return this.#audiences[kind].takers;
  }

  /**
   * Its puller must have no other. If what is ready `mayBeRefused` by a limit, a pull must hear when
   * it has been, or its consumer would go on keeping room for this cursor.
   */
  add(pull: Pull, parked: Parked<Pulled>, deadlineMs: number, mayBeRefused = false): void {
    const { holder, known, max, isWaiting } = pull;
    const deadline = this.#deadlines.add(holder.puller, deadlineMs);
    const added = { pull, parked, deadline, room: 0, keyRoom: 0 };
    this.#byPuller.set(holder.puller, added);
    this.#byHolder.set(holder.id, added);
    entryOf(this.#byAccount, holder.account, () => new Set()).add(added);
    this.concerned.add(added);
    if (mayBeRefused && known?.ready) this.#audiences.ordinary.holdingBack.add(added);
    for (const kind of ATTEMPT_KINDS) {
      const { idle, waiting, holdingBack } = this.#audiences[kind];
      if (countsAsReady(pull, kind)) {
        if (!known?.ready) (isWaiting ? waiting : idle).add(added);
      } else if (known?.lastAttemptReady) holdingBack.add(added);
      else (isWaiting || max > 0 ? waiting : idle).add(added);
    }
  }

  delete(parked: ParkedPull): void {
    const { puller, id, account } = parked.pull.holder;
    this.setRoom(parked, 0, 0);
    parked.deadline.remove();
    this.#byPuller.delete(puller);
    this.#byHolder.delete(id);
    const own = this.#byAccount.get(account);
    if (own?.delete(parked) && own.size === 0) this.#byAccount.delete(account);
    this.concerned.delete(parked);
    this.#held.delete(parked);
    for (const kind of ATTEMPT_KINDS) this.#audiences[kind].delete(parked);
  }

  setRoom(parked: ParkedPull, room: number, keyRoom: number): void {
    const { lastAttempts } = parked.pull;
    this.demand += room - parked.room;
    parked.room = room;
    parked.keyRoom = keyRoom;
    for (const kind of KINDS_TAKEN[lastAttempts])
      toggle(this.#audiences[kind].takers, parked, room > 0);
  }

  /** Puts off its answer until `endHolds`. False if it has no room, or has been held long enough. */
  hold(parked: ParkedPull, nowMs: number): boolean {
    if (parked.room === 0) return false;
    if (this.#held.has(parked)) return parked.deadline.priority > nowMs;
    this.#held.set(parked, parked.deadline.priority);
    this.#setDeadline(parked, nowMs + HOLD_MS_MAX);
    return true;
  }

  endHolds(): void {
    if (this.#held.size === 0) return;
    for (const [parked, deadlineMs] of this.#held) {
      this.#setDeadline(parked, deadlineMs);
      this.concerned.add(parked);
    }
    this.#held.clear();
  }

  concernAll(): void {
    for (const parked of this.#byPuller.values()) this.concerned.add(parked);
  }

  /** Takes the changes out of the sets. */
  concernChanged(accounts: Set<string>, holders: Set<string>): void {
    for (const account of accounts)
      for (const parked of this.#byAccount.get(account) ?? []) this.concerned.add(parked);
    for (const holder of holders) {
      const parked = this.#byHolder.get(holder);
      if (parked) this.concerned.add(parked);
    }
    accounts.clear();
    holders.clear();
  }

  /** The caller must answer it. */
  firstOverdue(nowMs: number): ParkedPull | undefined {
    const puller = this.#deadlines.firstPriority <= nowMs ? this.#deadlines.first : undefined;
    return puller === undefined ? undefined : this.#byPuller.get(puller);
  }

  /** Concerns those that should hear how many keys are left ready for anyone. */
  concernAudience(kind: AttemptKind, readyKeys: number, nowMs: number): void {
    for (const parked of this.#audiences[kind].toTell(readyKeys, nowMs)) this.concerned.add(parked);
  }

  #setDeadline(parked: ParkedPull, deadlineMs: number): void {
    parked.deadline.remove();
    parked.deadline = this.#deadlines.add(parked.pull.holder.puller, deadlineMs);
  }
}
