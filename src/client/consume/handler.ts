import { messageOf } from '../../lib/errors.js';
import type { CloudEvent } from '../events.js';

export interface Delivery {
  readonly deliveryId: string;
  readonly topic: string;
  readonly partition: number;
  readonly offset: number;
  /** The first is 1. */
  readonly attempt: number;
  /** The event's JSON text, with numbers as they were written. */
  readonly raw: string;
  /** The W3C trace context to go on from, if the event is part of a trace. */
  readonly traceparent?: string;
  readonly tracestate?: string;
}

/** Returning acks the event. Throwing nacks it. */
export type Handler<Data = unknown> = (event: CloudEvent<Data>, delivery: Delivery) => unknown;

/** An event of a batch, and what a handler of that one event would have thrown. */
export interface BatchFailure {
  readonly index: number;
  readonly error: unknown;
}

/** Returning acks all the events, but for those in a list of `BatchFailure`. Throwing nacks all. */
export type BatchHandler = (deliveries: readonly Delivery[]) => unknown;

/** The server refuses a nack with a longer delay, and cuts a longer reason. */
const DELAY_MS_MAX = 7 * 24 * 3_600_000;
const REASON_LENGTH_MAX = 512;

/** Thrown by a handler, it dead-letters the event without further attempts. */
export class DeadLetter extends Error {
  override readonly name = 'DeadLetter';
}

/** Thrown by a handler, it uses an attempt and sets the wait before the next one. */
export class RetryLater extends Error {
  override readonly name = 'RetryLater';
  readonly delayMs: number;

  constructor(delayMs: number, message = 'retry later', options?: ErrorOptions) {
    super(message, options);
    this.delayMs = Math.min(DELAY_MS_MAX, delayMs > 0 ? Math.ceil(delayMs) : 0);
  }
}

/** Thrown by a handler, it uses no attempt, and the event comes again at once. */
export class GiveBack extends Error {
  override readonly name = 'GiveBack';
}

export interface Nack {
  readonly reason?: string;
  readonly delayMs?: number;
  readonly deadLetter?: boolean;
  readonly release?: boolean;
}

export function nackFor(thrown: unknown): Nack {
  if (thrown instanceof GiveBack) return { release: true };
  const reason = reasonOf(thrown).slice(0, REASON_LENGTH_MAX);
  if (thrown instanceof DeadLetter) return { reason, deadLetter: true };
  return thrown instanceof RetryLater ? { reason, delayMs: thrown.delayMs } : { reason };
}

/** Anything can be thrown, even a value that cannot be turned into text. */
function reasonOf(thrown: unknown): string {
  try {
    return ''.concat(messageOf(thrown));
  } catch {
    return 'the handler failed';
  }
}
