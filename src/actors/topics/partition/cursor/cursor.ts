import { backoffMs } from '../../../../lib/clock.js';
import type { LeaseId } from '../../../../model/delivery-id.js';
import type {
  CursorCounts,
  CursorPolicy,
  CursorSnapshot,
  UnsettledEvent,
  GivenUpRange,
  PullGrant,
  Moment,
  Nack,
} from './types.js';

const JITTER = 0.2;
/** A partition that is at work sees a lease run out at once. This much later, it has been away. */
const AWAY_MS = 2000;
const NO_COUNTS: CursorCounts = { deadLettered: 0, expired: 0, lostToRetention: 0, unreadable: 0 };
const RELEASE: Nack = { release: true };

/**
 * One subscription's progress through one partition: a read position, and the offsets before it
 * that are not settled. It holds no payloads and does no I/O. `survey` says what may go out next.
 */
export class Cursor {
  policy: CursorPolicy;
  #position: number;
  /** In the order of their offsets, since that is the order in which they are read. */
  readonly #entries = new Map<number, UnsettledEvent>();
  readonly #openByAccount = new Map<string, number>();
  readonly #counts: Record<keyof CursorCounts, number>;
  /** Entries from here on are as they were read, so they can be read again instead of stored. */
  #untouchedFrom: number;
  /** The leases that an earlier owner gave, and until when their running out is put down to its going. */
  #inherited: { readonly grants: WeakSet<PullGrant>; readonly untilMs: number } | undefined;
  #givenUp: GivenUpRange[] = [];
  #isDirty = false;

  constructor(
    policy: CursorPolicy,
    start: Pick<CursorSnapshot, 'position'> & Partial<CursorSnapshot>,
  ) {
    this.policy = policy;
    this.#position = this.#untouchedFrom = start.position;
    this.#counts = { ...(start.counts ?? NO_COUNTS) };
    for (const entry of start.entries ?? []) {
      this.#entries.set(entry.offset, { ...entry });
      if (entry.grant) this.#countOpen(entry.grant, 1);
    }
  }

  /** The next offset to read. */
  get position(): number {
    return this.#position;
  }

  /** Every offset before this is settled. */
  get settledBefore(): number {
    return this.#entries.keys().next().value ?? this.#position;
  }

  get size(): number {
    return this.#entries.size;
  }

  get counts(): CursorCounts {
    return this.#counts;
  }

  entries(): Iterable<Readonly<UnsettledEvent>> {
    return this.#entries.values();
  }

  openFor(account: string): number {
    return this.#openByAccount.get(account) ?? 0;
  }

  /** Reads an event that the subscription wants. */
  admit(offset: number, key: string | null, bytes: number, expiresAtMs: number): void {
    this.#entries.set(offset, {
      offset,
      key,
      bytes,
      expiresAtMs,
      phase: 'waiting',
      dueMs: 0,
      failures: 0,
      deliveryCount: 0,
      grant: null,
      reason: null,
    });
    this.#position = offset + 1;
  }

  /** Reads past events that it does not want, or counts them as given up. */
  skipTo(position: number, cause?: keyof CursorCounts): void {
    if (position <= this.#position) return;
    if (cause) this.#noteGivenUp({ first: this.#position, end: position, cause });
    this.#position = position;
    if (cause) this.#touch(position - 1);
    this.#isDirty = true;
  }

  /** Forgets what it has only read ahead, so that it will be read again. */
  rewind(): void {
    for (const { offset } of this.#entries.values()) {
      if (offset < this.#untouchedFrom) continue;
      this.#entries.delete(offset);
      this.#position = Math.min(this.#position, offset);
    }
  }

  /** Forgets every unsettled event, and goes on from the position. Only the counts stay. */
  seek(position: number): void {
    this.#entries.clear();
    this.#openByAccount.clear();
    this.#givenUp = [];
    this.#position = this.#untouchedFrom = position;
    this.#isDirty = true;
  }

  lease(offset: number, grant: PullGrant, untilMs: number): Readonly<UnsettledEvent> {
    const entry = this.#entries.get(offset);
    if (entry?.phase !== 'waiting') throw new Error(`offset ${offset} is not waiting`);
    entry.phase = 'leased';
    entry.dueMs = untilMs;
    entry.deliveryCount += 1;
    entry.grant = grant;
    this.#countOpen(grant, 1);
    this.#touch(offset);
    return entry;
  }

  /** Settles the event even if the lease is long over. False if there never was such a lease. */
  ack([offset, sending]: LeaseId): boolean {
    // Sendings count from 1. An event that was only read ahead has a count of 0.
    if (sending < 1) return false;
    const entry = this.#entries.get(offset);
    if (!entry) return offset < this.#position;
    if (sending > entry.deliveryCount) return false;
    this.#remove(entry);
    return true;
  }

  /** Whether this is a lease that is still running. */
  holds([offset, sending]: LeaseId): boolean {
    const entry = this.#entries.get(offset);
    return entry?.phase === 'leased' && entry.deliveryCount === sending;
  }

  extend([offset]: LeaseId, untilMs: number): void {
    const entry = this.#entries.get(offset);
    if (entry?.phase !== 'leased') return;
    entry.dueMs = untilMs;
    this.#touch(offset);
  }

  nack(leases: readonly LeaseId[], nack: Nack, moment: Moment): void {
    const offsets = new Set(leases.map(([offset]) => offset));
    this.#endLeases(moment, ({ offset }) => (offsets.has(offset) ? nack : undefined));
  }

  /** For a running lease of an event that cannot be sent. The rest of its key is not affected. */
  reject([offset]: LeaseId, reason: string): void {
    const entry = this.#entries.get(offset);
    if (entry) this.#doom(entry, reason);
  }

  /** Ends the leases of the grants for which `judge` has a verdict. */
  revoke(moment: Moment, judge: (grant: PullGrant) => Nack | undefined): void {
    this.#endLeases(moment, (_, grant) => judge(grant));
  }

  /**
   * The earlier owner may have died before it sent its last deliveries, or took their acks. The
   * consumers need a moment to say so.
   */
  takeOver(nowMs: number): void {
    const grants = Array.from(this.#entries.values(), ({ grant }) => grant ?? []).flat();
    this.#inherited = { grants: new WeakSet(grants), untilMs: nowMs + AWAY_MS };
  }

  /** Applies the passing of time, the loss of nodes, and any change of policy. */
  advance(moment: Moment): void {
    const { nowMs, isAlive } = moment;
    this.#endLeases(moment, ({ dueMs }, grant) => {
      const { holder } = grant;
      const isOverdue = dueMs <= nowMs;
      // Where the mesh was not there to take an ack, the consumer is not to blame.
      if (!isAlive(holder.processId)) return isOverdue || holder.isConnection ? RELEASE : undefined;
      if (!isOverdue) return undefined;
      const isExcused = this.#inherited?.grants.has(grant) && dueMs <= this.#inherited.untilMs;
      return isExcused || nowMs - dueMs > AWAY_MS ? RELEASE : { reason: 'ack timeout' };
    });
    for (const entry of this.#entries.values()) {
      if (entry.phase === 'blocked') this.#reconsider(entry);
      const hasExpired = entry.phase === 'waiting' && entry.expiresAtMs < nowMs;
      if (hasExpired) this.giveUp(entry.offset, 'expired');
    }
  }

  /** Gives blocked events fresh attempts. */
  unblock(): void {
    for (const entry of this.#entries.values()) {
      if (entry.phase !== 'blocked') continue;
      entry.failures = 0;
      this.#reconsider(entry);
    }
  }

  /** Cuts short every back-off. */
  endDelays(): void {
    for (const entry of this.#entries.values()) {
      if (entry.phase === 'waiting' && entry.dueMs > 0) this.#takeBack(entry);
    }
  }

  /** Settles an event without an ack. */
  giveUp(offset: number, cause: keyof CursorCounts): void {
    const entry = this.#entries.get(offset);
    if (!entry) return;
    this.#remove(entry);
    this.#noteGivenUp({ first: offset, end: offset + 1, cause });
  }

  /** Gives up the events before an offset that were never sent. Returns how many there were. */
  loseUnsentBefore(offset: number): number {
    const before = this.#counts.lostToRetention;
    for (const entry of this.#entries.values()) {
      if (entry.offset >= offset) break;
      if (entry.deliveryCount === 0) this.giveUp(entry.offset, 'lostToRetention');
    }
    this.skipTo(offset, 'lostToRetention');
    return this.#counts.lostToRetention - before;
  }

  /** Dooms the events before an offset that were sent and are still unsettled. */
  doomSentBefore(offset: number, reason: string): void {
    for (const entry of this.#entries.values()) {
      if (entry.offset >= offset) break;
      if (entry.deliveryCount > 0 && entry.phase !== 'pendingDeadLetter') this.#doom(entry, reason);
    }
  }

  /** What must be stored, if anything has changed since the last call. */
  takeSnapshot(): CursorSnapshot | undefined {
    if (!this.#isDirty) return undefined;
    this.#isDirty = false;
    const entries: UnsettledEvent[] = [];
    let position = this.#position;
    for (const entry of this.#entries.values()) {
      if (entry.offset >= this.#untouchedFrom) {
        position = entry.offset;
        break;
      }
      entries.push(entry);
    }
    return { position, entries, counts: this.#counts };
  }

  /** What it has given up since the last call. */
  takeGivenUp(): GivenUpRange[] {
    return this.#givenUp.splice(0);
  }

  #noteGivenUp(range: GivenUpRange): void {
    this.#counts[range.cause] += range.end - range.first;
    this.#givenUp.push(range);
  }

  /** When a lease ends without an ack, its key's later leases end with it, at no cost. */
  #endLeases(
    moment: Moment,
    judge: (entry: UnsettledEvent, grant: PullGrant) => Nack | undefined,
  ): void {
    if (this.#openByAccount.size === 0) return;
    const brokenKeys = new Set<string | null>();
    for (const entry of this.#entries.values()) {
      if (entry.offset >= this.#untouchedFrom) break;
      if (!entry.grant) continue;
      const nack = judge(entry, entry.grant);
      if (brokenKeys.size > 0 && brokenKeys.has(entry.key) && !nack?.deadLetter) {
        this.#takeBack(entry);
      } else if (nack) {
        this.#fail(entry, nack, moment);
        if (entry.key !== null && this.policy.ordering !== 'none') brokenKeys.add(entry.key);
      }
    }
  }

  #fail(entry: UnsettledEvent, nack: Nack, { nowMs, random }: Moment): void {
    const { maxAttempts, backoffMs: firstMs, maxBackoffMs, onExhausted } = this.policy;
    this.#takeBack(entry);
    if (nack.release && !nack.deadLetter) {
      entry.dueMs = nowMs + (nack.delayMs ?? 0);
      return;
    }
    entry.failures += 1;
    if (nack.deadLetter || entry.failures >= maxAttempts) {
      entry.phase =
        nack.deadLetter || onExhausted === 'deadLetter' ? 'pendingDeadLetter' : 'blocked';
      entry.reason = nack.reason ?? 'nacked';
      return;
    }
    const jitter = 1 + JITTER * (2 * random() - 1);
    const delayMs = nack.delayMs ?? backoffMs(entry.failures, firstMs, maxBackoffMs) * jitter;
    entry.dueMs = nowMs + Math.round(delayMs);
  }

  #reconsider(blocked: UnsettledEvent): void {
    if (blocked.failures < this.policy.maxAttempts) {
      this.#takeBack(blocked);
    } else if (this.policy.onExhausted === 'deadLetter') {
      blocked.phase = 'pendingDeadLetter';
      this.#touch(blocked.offset);
    }
  }

  #doom(entry: UnsettledEvent, reason: string): void {
    this.#takeBack(entry);
    entry.phase = 'pendingDeadLetter';
    entry.reason = reason;
  }

  #takeBack(entry: UnsettledEvent): void {
    if (entry.grant) this.#countOpen(entry.grant, -1);
    entry.phase = 'waiting';
    entry.dueMs = 0;
    entry.grant = null;
    entry.reason = null;
    this.#touch(entry.offset);
  }

  #remove(entry: UnsettledEvent): void {
    if (entry.grant) this.#countOpen(entry.grant, -1);
    this.#entries.delete(entry.offset);
    this.#touch(entry.offset);
  }

  #countOpen({ holder: { account } }: PullGrant, change: 1 | -1): void {
    const open = this.openFor(account) + change;
    if (open === 0) this.#openByAccount.delete(account);
    else this.#openByAccount.set(account, open);
  }

  #touch(offset: number): void {
    this.#untouchedFrom = Math.max(this.#untouchedFrom, offset + 1);
    this.#isDirty = true;
  }
}
