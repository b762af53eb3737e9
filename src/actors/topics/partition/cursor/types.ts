import type { SubscriptionOptions } from '../../../../model/subscription.js';

export type CursorPolicy = Pick<
  SubscriptionOptions,
  'ordering' | 'maxAttempts' | 'backoffMs' | 'maxBackoffMs' | 'onExhausted'
>;

/** One connection or one poll response: what may hold a key. */
export interface LeaseHolder {
  readonly id: string;
  /** The id of the puller that pulls for it. */
  readonly puller: string;
  /** Whose window its deliveries count against: the connection's own, or a polling client's. */
  readonly account: string;
  /** The process of the node that serves it. */
  readonly processId: string;
  /** A connection ends with its node. A poll response outlives it. */
  readonly isConnection: boolean;
}

/** What the leases of one pull have in common. */
export interface PullGrant {
  readonly holder: LeaseHolder;
  readonly serial: number;
}

/**
 * - `waiting`: may be delivered from `dueMs` on, if its key allows.
 * - `leased`: out with the holder of `grant` until `dueMs`.
 * - `blocked`: out of attempts, and waiting for an operator.
 * - `pendingDeadLetter`: about to be mailed to the dead-letter topic.
 */
export type Phase = 'waiting' | 'leased' | 'blocked' | 'pendingDeadLetter';

/** An event that a cursor has read and not yet settled. */
export interface UnsettledEvent {
  readonly offset: number;
  readonly key: string | null;
  readonly bytes: number;
  readonly expiresAtMs: number;
  phase: Phase;
  dueMs: number;
  /** Attempts that it has used up. */
  failures: number;
  deliveryCount: number;
  grant: PullGrant | null;
  /** Why it is blocked, or a pending dead letter. */
  reason: string | null;
}

export interface Nack {
  /** In place of the back-off. */
  readonly delayMs?: number;
  readonly reason?: string;
  readonly deadLetter?: boolean;
  /** Uses no attempt. */
  readonly release?: boolean;
}

/** The events that a cursor dropped, by cause. */
export interface CursorCounts {
  readonly deadLettered: number;
  readonly expired: number;
  readonly lostToRetention: number;
  readonly unreadable: number;
}

/** Offsets, from `first` to before `end`, that were settled without an ack. */
export interface DroppedRange {
  readonly first: number;
  readonly end: number;
  readonly cause: keyof CursorCounts;
}

export interface CursorSnapshot {
  readonly position: number;
  readonly unsettled: readonly UnsettledEvent[];
  readonly counts: CursorCounts;
}

/** What a cursor's decisions depend on besides its own state. */
export interface CursorEnvironment {
  readonly nowMs: number;
  readonly random: () => number;
  readonly isAlive: (processId: string) => boolean;
}
