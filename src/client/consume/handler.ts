import { messageOf } from '../../lib/errors.js';
import { MeshError } from '../../model/errors.js';
import { NACK_DELAY_MS_MAX } from '../../model/subscription.js';
import type { EventOf, Publishable } from '../events.js';
import type { AnyTopics, TopicOf } from '../topics.js';

export interface Delivery<Topics = AnyTopics> {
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
  /** Publishes an event together with the ack, and so once, however often the handler runs. */
  readonly emit: <Topic extends TopicOf<Topics>, Names extends PropertyKey = never>(
    topic: Topic,
    event: Publishable<Topics[Topic], Names>,
  ) => void;
}

export interface BatchDelivery<Data = unknown, Topics = AnyTopics> extends Delivery<Topics> {
  /** It is parsed when it is first read. */
  readonly event: EventOf<Data>;
}

/** Returning acks the event. Throwing nacks it. */
export type Handler<Data = unknown, Topics = AnyTopics> = (
  event: EventOf<Data>,
  delivery: Delivery<Topics>,
) => unknown;

/** An event of a batch, and what a handler of that one event would have thrown. */
export interface BatchFailure {
  readonly index: number;
  readonly error: unknown;
}

/** Returning acks all the events, but for those in a list of `BatchFailure`. Throwing nacks all. */
export type BatchHandler<Data = unknown, Topics = AnyTopics> = (
  deliveries: readonly BatchDelivery<Data, Topics>[],
) => unknown;

/** The server cuts a longer reason. */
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
    this.delayMs = checkedDelayMs(delayMs);
  }
}

/** Thrown by a handler, it puts the event off, and uses no attempt. */
export class Defer extends Error {
  override readonly name = 'Defer';
  readonly delayMs: number;

  constructor(delayMs: number) {
    super('deferred');
    // As 0 it would go round without end, since it uses no attempt.
    if (!(delayMs > -Infinity))
      throw new MeshError('INVALID_REQUEST', 'Defer needs a number of milliseconds');
    this.delayMs = checkedDelayMs(delayMs);
  }
}

function checkedDelayMs(delayMs: number): number {
  if (!(delayMs > NACK_DELAY_MS_MAX)) return delayMs > 0 ? Math.ceil(delayMs) : 0;
  throw new MeshError(
    'INVALID_REQUEST',
    `a delay of ${delayMs} ms is over the limit of ${NACK_DELAY_MS_MAX} ms (7 days); to wait longer, publish with deliverAt`,
  );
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
  if (thrown instanceof Defer) return { release: true, delayMs: thrown.delayMs };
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
