import type { Attributes } from '../../../../model/event/attribute-map.js';
import type { LimitName, SubscriptionOptions } from '../../../../model/subscription.js';

export interface CursorPolicy extends Pick<
  SubscriptionOptions,
  'ordering' | 'maxAttempts' | 'backoffMs' | 'maxBackoffMs' | 'onExhausted'
> {
  /** Set if it has a limit or `fairBy`. */
  readonly flows?: FlowPolicy;
}

/**
 * A flow is the events that have the same values of the attributes that these options name. Its label
 * is the scheme followed by those values. The flows that share a value of `fairBy` are a group.
 */
export interface FlowPolicy extends Pick<SubscriptionOptions, 'fairBy' | LimitName> {
  readonly isLimited: boolean;
  /** Says under which options a label was made. Empty if no attribute is named, so that there is one flow. */
  readonly scheme: string;
  /** The `reason` of an event that waits for the time at which its value's rate limit has room. */
  readonly postponedFor: string | undefined;
}

/** Empty where the option names no attribute, or the event lacks it. */
export type FlowValues = Readonly<Record<'fairBy' | LimitName, string>>;

/** One connection or one poll response: what may hold a key. */
export interface LeaseHolder {
  readonly id: string;
  /** The id of the puller that pulls for it. */
  readonly puller: string;
  /** Whose window its deliveries count against: the connection's own, or a polling client's. */
  readonly account: string;
  /** The thread that serves it, on whichever node. */
  readonly workerId: string;
  /** A connection ends with its worker. A poll response outlives it. */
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

/**
 * What sort of delivery an event's next one is. A last attempt is a `suspect` if the event may have
 * crashed its consumer: the attempt before was lost with its connection, or there was none.
 */
export const ATTEMPT_KINDS = ['ordinary', 'last', 'suspect'] as const;
export type AttemptKind = (typeof ATTEMPT_KINDS)[number];

/** The kinds that a consumer takes, by what it says of last attempts. */
export const KINDS_TAKEN = {
  never: ['ordinary'],
  unlessSuspect: ['ordinary', 'last'],
  any: ATTEMPT_KINDS,
  only: ['last', 'suspect'],
} as const satisfies Record<string, readonly AttemptKind[]>;

/** What a cursor takes from an event in the log. */
export interface EventFacts {
  readonly offset: number;
  readonly key: string | null;
  readonly bytes: number;
  /** A time of day. All other times of a cursor are by its partition's `ActorClock`. */
  readonly expiresAtMs: number;
  /** Read only if the cursor's flows go by attributes. */
  readonly attributes?: Attributes;
}

/** An event that a cursor has read and not yet settled. */
export interface UnsettledEvent extends EventFacts {
  readonly phase: Phase;
  readonly dueMs: number;
  /** Attempts that it has used up. */
  readonly failures: number;
  readonly deliveryCount: number;
  readonly grant: PullGrant | null;
  /** Why it is blocked or a pending dead letter, or that its last attempt was lost with a connection. */
  readonly reason: string | null;
  /** The label of its flow, if the subscription has had flows. */
  readonly flow?: string;
}

/**
 * The last events of a key, which the cursor has stepped over and will find again in the log: all
 * that the subscription wants from `first` to before `end`.
 */
export interface SteppedOver {
  readonly key: string;
  first: number;
  end: number;
  count: number;
  /** Retention has taken some of them, and how many is an estimate. */
  isCut: boolean;
}

/** Some of a cursor's unsettled events. Those of a key are in the order of their offsets. */
export interface Unsettled {
  readonly events: readonly UnsettledEvent[];
  readonly steppedOver: readonly Readonly<SteppedOver>[];
}

/** What an event that is not leased is waiting for. */
export interface Wait {
  readonly phase: Exclude<Phase, 'leased'>;
  readonly retryAtMs?: number;
  readonly reason?: string | null;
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
  /** Unknown if only some of them were. */
  readonly cause: keyof CursorCounts | 'unknown';
}

export interface CursorSnapshot extends Unsettled {
  readonly position: number;
  readonly untouchedFrom: number;
  readonly counts: CursorCounts;
}

/** Replaces the events and the keys that it names. An empty range of a key removes that. */
export interface CursorChange extends CursorSnapshot {
  readonly removed: readonly number[];
}

/** What a cursor's decisions depend on besides its own state. */
export interface CursorEnvironment {
  readonly nowMs: number;
  readonly wallMs: number;
  readonly random: () => number;
  readonly isAlive: (workerId: string) => boolean;
}
