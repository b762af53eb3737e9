import { andThen, type MaybePromise } from '../../lib/async.js';
import { MeshError } from '../../model/errors.js';
import type { DeliveriesHead } from '../connection.js';
import { type CloudEvent, decodeEvent, encodeEvent, type Publishable } from '../events.js';
import type { ClientSettings } from '../settings.js';
import { type BatchDelivery, DeadLetter } from './handler.js';

export type DeliverySettings = Pick<ClientSettings, 'validators' | 'exactNumbers' | 'retryForMs'>;

/** What a handler has emitted for one delivery. */
export interface FollowUps {
  readonly topics: string[];
  readonly texts: string[];
  /** The async validators' answers. */
  readonly refusals: Promise<MeshError | undefined>[];
}

/** A delivery as a handler gets it. It costs nothing for `event` or `emit` unless they are used. */
export class OpenDelivery implements BatchDelivery {
  readonly deliveryId: string;
  readonly topic: string;
  readonly partition: number;
  readonly offset: number;
  readonly attempt: number;
  readonly raw: string;
  readonly #settings: DeliverySettings;
  #event: CloudEvent | undefined;
  #followUps: FollowUps | undefined;
  #isFinished = false;

  constructor(settings: DeliverySettings, head: DeliveriesHead, index: number, raw: string) {
    this.deliveryId = head.deliveryIds[index] as string;
    this.topic = head.topic;
    this.partition = head.partition;
    this.offset = head.offsets[index] as number;
    this.attempt = head.attempts[index] as number;
    this.raw = raw;
    this.#settings = settings;
    if (head.traces) Object.assign(this, head.traces[index]);
  }

  get event(): CloudEvent {
    return (this.#event ??= decodeEvent(this.raw, this.#settings.exactNumbers));
  }

  /** Another producer may have sent it as a number or a boolean. */
  get key(): string {
    return this.event.partitionkey?.toString() ?? '';
  }

  /** A getter, so that a handler can take it out of the delivery. */
  get emit(): (topic: string, event: Publishable) => void {
    return (topic, event, options?: unknown) => {
      if (options !== undefined)
        throw new MeshError('INVALID_REQUEST', 'emit takes no options, and cannot delay its event');
      this.#emit(topic, event);
    };
  }

  get hasSchema(): boolean {
    return this.#settings.validators.has(this.topic);
  }

  /** Gives `event` its validator's output. It throws or rejects as a handler would. */
  validate(): MaybePromise<void> {
    const { event } = this;
    return andThen(this.#settings.validators.judge(this.topic, event.data), (verdict) => {
      if (verdict instanceof MeshError) throw new DeadLetter(verdict.message);
      if (verdict.data !== event.data) this.#event = { ...event, data: verdict.data };
    });
  }

  /** Call it when the handler has ended. */
  finish(): FollowUps | undefined {
    this.#isFinished = true;
    return this.#followUps;
  }

  #emit(topic: string, event: Publishable): void {
    if (this.#isFinished)
      throw new MeshError('INVALID_REQUEST', 'emit was called after its handler had ended');
    const text = encodeEvent(event);
    const { validators, retryForMs } = this.#settings;
    const refusal = validators.refusalWithin(topic, text, retryForMs);
    if (refusal instanceof MeshError) throw refusal;
    const followUps = (this.#followUps ??= { topics: [], texts: [], refusals: [] });
    followUps.topics.push(topic);
    followUps.texts.push(text);
    if (refusal) followUps.refusals.push(refusal);
  }
}
