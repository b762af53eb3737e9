import { backoffMs } from '../../../../lib/clock.js';
import type { LeaseId } from '../../../../model/delivery-id.js';
import type {
  CursorCounts,
  CursorPolicy,
  CursorSnapshot,
  UnsettledEvent,
  DroppedRange,
  PullGrant,
  CursorEnvironment,
  Nack,
} from './types.js';

const JITTER = 0.2;
/** An active partition sees a lease expire at once. If it sees that this much later, it was down. */
const DOWNTIME_MS = 2000;
const NO_COUNTS: CursorCounts = { deadLettered: 0, expired: 0, lostToRetention: 0, unreadable: 0 };
const RELEASE: Nack = { release: true };

/**
 * One subscription's progress through one partition: a read position, and the offsets before it
 * that are not settled. It holds no payloads and does no I/O. `findReady` says what to deliver.
 */
export class Cursor {
  policy: CursorPolicy;
  #position: number;
  /** In the order of their offsets, since that is the order in which they are read. */
  readonly #unsettled = new Map<number, UnsettledEvent>();
  readonly #openByAccount = new Map<string, number>();
  readonly #counts: Record<keyof CursorCounts, number>;
  /** Events from here on are as they were read, so they can be read again instead of stored. */
  #untouchedFrom: number;
  /** The leases that an earlier owner gave. Those that expire by `untilMs` use no attempt. */
  #inherited: { readonly grants: WeakSet<PullGrant>; readonly untilMs: number } | undefined;
  #dropped: DroppedRange[] = [];
  #isDirty = false;

  constructor(
    policy: CursorPolicy,
    start: Pick<CursorSnapshot, 'position'> & Partial<CursorSnapshot>,
  ) {
    this.policy = policy;
    this.#position = this.#untouchedFrom = start.position;
    this.#counts = { ...(start.counts ?? NO_COUNTS) };
    for (const event of start.unsettled ?? []) {
      this.#unsettled.set(event.offset, { ...event });
      if (event.grant) this.#countOpen(event.grant, 1);
    }
  }

  /** The next offset to read. */
  get position(): number {
    return this.#position;
  }

  /** Every offset before this is settled. */
  get settledBefore(): number {
    return this.#unsettled.keys().next().value ?? this.#position;
  }

  get size(): number {
    return this.#unsettled.size;
  }

  get counts(): CursorCounts {
    return this.#counts;
  }

  unsettled(): Iterable<Readonly<UnsettledEvent>> {
    return this.#unsettled.values();
  }

  openFor(account: string): number {
    return this.#openByAccount.get(account) ?? 0;
  }

  /** Reads an event that the subscription wants. */
  admit(offset: number, key: string | null, bytes: number, expiresAtMs: number): void {
    this.#unsettled.set(offset, {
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

  /** Reads past events that it does not want, or counts them as dropped. */
  skipTo(position: number, cause?: keyof CursorCounts): void {
    if (position <= this.#position) return;
    if (cause) this.#noteDropped({ first: this.#position, end: position, cause });
    this.#position = position;
    if (cause) this.#touch(position - 1);
    this.#isDirty = true;
  }

  /** Forgets what it has only read ahead, so that it will be read again. */
  rewind(): void {
    for (const { offset } of this.#unsettled.values()) {
      if (offset < this.#untouchedFrom) continue;
      this.#unsettled.delete(offset);
      this.#position = Math.min(this.#position, offset);
    }
  }

  /** Forgets every unsettled event, and goes on from the position. Only the counts stay. */
  seek(position: number): void {
    this.#unsettled.clear();
    this.#openByAccount.clear();
    this.#dropped = [];
    this.#position = this.#untouchedFrom = position;
    this.#isDirty = true;
  }

  lease(offset: number, grant: PullGrant, untilMs: number): Readonly<UnsettledEvent> {
    const event = this.#unsettled.get(offset);
    if (event?.phase !== 'waiting') throw new Error(`offset ${offset} is not waiting`);
    event.phase = 'leased';
    event.dueMs = untilMs;
    event.deliveryCount += 1;
    event.grant = grant;
    this.#countOpen(grant, 1);
    this.#touch(offset);
    return event;
  }

  /** Settles the event even if the lease is long over. False if there never was such a lease. */
  ack([offset, deliveryCount]: LeaseId): boolean {
    // An event that was only read ahead has a delivery count of 0, and no lease.
    if (deliveryCount < 1) return false;
    const event = this.#unsettled.get(offset);
    if (!event) return offset < this.#position;
    if (deliveryCount > event.deliveryCount) return false;
    this.#remove(event);
    return true;
  }

  /** Whether this is a lease that is still running. */
  holds([offset, deliveryCount]: LeaseId): boolean {
    const event = this.#unsettled.get(offset);
    return event?.phase === 'leased' && event.deliveryCount === deliveryCount;
  }

  extend([offset]: LeaseId, untilMs: number): void {
    const event = this.#unsettled.get(offset);
    if (event?.phase !== 'leased') return;
    event.dueMs = untilMs;
    this.#touch(offset);
  }

  nack(leases: readonly LeaseId[], nack: Nack, env: CursorEnvironment): void {
    const offsets = new Set(leases.map(([offset]) => offset));
    this.#endLeases(env, ({ offset }) => (offsets.has(offset) ? nack : undefined));
  }

  /** For a running lease of an event that cannot be sent. The rest of its key is not affected. */
  reject([offset]: LeaseId, reason: string): void {
    const event = this.#unsettled.get(offset);
    if (event) this.#markDeadLetter(event, reason);
  }

  /** Ends the leases of the grants for which `nackOf` returns a nack. */
  revoke(env: CursorEnvironment, nackOf: (grant: PullGrant) => Nack | undefined): void {
    this.#endLeases(env, (_, grant) => nackOf(grant));
  }

  /** Gives consumers time to report deliveries or acks that were lost with the earlier owner. */
  takeOver(nowMs: number): void {
    const grants = Array.from(this.#unsettled.values(), ({ grant }) => grant ?? []).flat();
    this.#inherited = { grants: new WeakSet(grants), untilMs: nowMs + DOWNTIME_MS };
  }

  /** Applies the passing of time, the loss of nodes, and any change of policy. */
  advance(env: CursorEnvironment): void {
    const { nowMs, isAlive } = env;
    this.#endLeases(env, ({ dueMs }, grant) => {
      const { holder } = grant;
      const isOverdue = dueMs <= nowMs;
      // If the mesh was not there to take an ack, the lease ends without using an attempt.
      if (!isAlive(holder.processId)) return isOverdue || holder.isConnection ? RELEASE : undefined;
      if (!isOverdue) return undefined;
      const isInherited = this.#inherited?.grants.has(grant) && dueMs <= this.#inherited.untilMs;
      return isInherited || nowMs - dueMs > DOWNTIME_MS ? RELEASE : { reason: 'ack timeout' };
    });
    for (const event of this.#unsettled.values()) {
      if (event.phase === 'blocked') this.#reconsider(event);
      const hasExpired = event.phase === 'waiting' && event.expiresAtMs < nowMs;
      if (hasExpired) this.drop(event.offset, 'expired');
    }
  }

  /** Gives blocked events fresh attempts. */
  unblock(): void {
    for (const event of this.#unsettled.values()) {
      if (event.phase !== 'blocked') continue;
      event.failures = 0;
      this.#reconsider(event);
    }
  }

  /** Cuts short every back-off. */
  endDelays(): void {
    for (const event of this.#unsettled.values()) {
      if (event.phase === 'waiting' && event.dueMs > 0) this.#takeBack(event);
    }
  }

  /** Settles an event without an ack. */
  drop(offset: number, cause: keyof CursorCounts): void {
    const event = this.#unsettled.get(offset);
    if (!event) return;
    this.#remove(event);
    this.#noteDropped({ first: offset, end: offset + 1, cause });
  }

  /** Drops the events before an offset that were never sent. Returns how many there were. */
  loseUnsentBefore(offset: number): number {
    const before = this.#counts.lostToRetention;
    for (const event of this.#unsettled.values()) {
      if (event.offset >= offset) break;
      if (event.deliveryCount === 0) this.drop(event.offset, 'lostToRetention');
    }
    this.skipTo(offset, 'lostToRetention');
    return this.#counts.lostToRetention - before;
  }

  /** Makes pending dead letters of the unsettled events before an offset that were sent. */
  deadLetterSentBefore(offset: number, reason: string): void {
    for (const event of this.#unsettled.values()) {
      if (event.offset >= offset) break;
      if (event.deliveryCount > 0 && event.phase !== 'pendingDeadLetter')
        this.#markDeadLetter(event, reason);
    }
  }

  /** What must be stored, if anything has changed since the last call. */
  takeSnapshot(): CursorSnapshot | undefined {
    if (!this.#isDirty) return undefined;
    this.#isDirty = false;
    const unsettled: UnsettledEvent[] = [];
    let position = this.#position;
    for (const event of this.#unsettled.values()) {
      if (event.offset >= this.#untouchedFrom) {
        position = event.offset;
        break;
      }
      unsettled.push(event);
    }
    return { position, unsettled, counts: this.#counts };
  }

  /** What it has dropped since the last call. */
  takeDropped(): DroppedRange[] {
    return this.#dropped.splice(0);
  }

  #noteDropped(range: DroppedRange): void {
    this.#counts[range.cause] += range.end - range.first;
    this.#dropped.push(range);
  }

  /** When a lease ends without an ack, its key's later leases end with it, at no cost. */
  #endLeases(
    env: CursorEnvironment,
    nackOf: (event: UnsettledEvent, grant: PullGrant) => Nack | undefined,
  ): void {
    if (this.#openByAccount.size === 0) return;
    const brokenKeys = new Set<string | null>();
    for (const event of this.#unsettled.values()) {
      if (event.offset >= this.#untouchedFrom) break;
      if (!event.grant) continue;
      const nack = nackOf(event, event.grant);
      if (brokenKeys.size > 0 && brokenKeys.has(event.key) && !nack?.deadLetter) {
        this.#takeBack(event);
      } else if (nack) {
        this.#fail(event, nack, env);
        if (event.key !== null && this.policy.ordering !== 'none') brokenKeys.add(event.key);
      }
    }
  }

  #fail(event: UnsettledEvent, nack: Nack, { nowMs, random }: CursorEnvironment): void {
    const { maxAttempts, backoffMs: firstMs, maxBackoffMs, onExhausted } = this.policy;
    this.#takeBack(event);
    if (nack.release && !nack.deadLetter) {
      event.dueMs = nowMs + (nack.delayMs ?? 0);
      return;
    }
    event.failures += 1;
    if (nack.deadLetter || event.failures >= maxAttempts) {
      event.phase =
        nack.deadLetter || onExhausted === 'deadLetter' ? 'pendingDeadLetter' : 'blocked';
      event.reason = nack.reason ?? 'nacked';
      return;
    }
    const jitter = 1 + JITTER * (2 * random() - 1);
    const delayMs = nack.delayMs ?? backoffMs(event.failures, firstMs, maxBackoffMs) * jitter;
    event.dueMs = nowMs + Math.round(delayMs);
  }

  #reconsider(blocked: UnsettledEvent): void {
    if (blocked.failures < this.policy.maxAttempts) {
      this.#takeBack(blocked);
    } else if (this.policy.onExhausted === 'deadLetter') {
      blocked.phase = 'pendingDeadLetter';
      this.#touch(blocked.offset);
    }
  }

  #markDeadLetter(event: UnsettledEvent, reason: string): void {
    this.#takeBack(event);
    event.phase = 'pendingDeadLetter';
    event.reason = reason;
  }

  #takeBack(event: UnsettledEvent): void {
    if (event.grant) this.#countOpen(event.grant, -1);
    event.phase = 'waiting';
    event.dueMs = 0;
    event.grant = null;
    event.reason = null;
    this.#touch(event.offset);
  }

  #remove(event: UnsettledEvent): void {
    if (event.grant) this.#countOpen(event.grant, -1);
    this.#unsettled.delete(event.offset);
    this.#touch(event.offset);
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
