import { entryOf, groupBy, groupWithin } from '../../../lib/collections.js';
import type { Mesh, PublishSession, RequestContext, Reservation } from '../../../mesh/index.js';
import { MeshError } from '../../../model/errors.js';
import {
  attributesOf,
  type MeshEvent,
  parseEvent,
  UNLIMITED,
  withAttributes,
} from '../../../model/event/index.js';
import type { AddressedEvent } from '../../../model/eventmesh/message.js';
import { callerOf } from '../../large-bodies.js';

const REQUEST_MS_DEFAULT = 10_000;
const REQUEST_MS_MAX = 3_600_000;
/** A batch's topics are published in groups of so many events, with each topic counting as more. */
const EVENTS_AT_ONCE = 8192;
const TOPIC_WEIGHT = 32;

interface TopicSession {
  readonly session: PublishSession;
  inFlight: number;
}

/** The publishes, requests and replies of one connection, or of one call. */
export class AdapterPublisher {
  readonly #mesh: Mesh;
  readonly #context: RequestContext;
  readonly #reservation: Reservation | undefined;
  /**
   * By topic, while a publish is under way. These clients never resend what was queued behind a
   * failure, so one topic's refusal must not reach another's events, nor any later ones.
   */
  readonly #sessions = new Map<string, TopicSession>();

  /** `reservation` is that of a request that has been admitted already. */
  constructor(mesh: Mesh, context: RequestContext, reservation?: Reservation) {
    this.#mesh = mesh;
    this.#context = context;
    this.#reservation = reservation;
  }

  publish({ topic, event }: AddressedEvent): Promise<void> {
    return this.#store(named(topic), [event], this.#reservation);
  }

  /** `events` parses them as they are asked for. Their topics are unknown until then. */
  async publishBatch(bodyBytes: number, events: Iterable<AddressedEvent>): Promise<void> {
    const context = this.#context;
    const reservation =
      this.#reservation ?? this.#mesh.admission.admit(context.tenant, callerOf(context), bodyBytes);
    try {
      const all = await reservation.collect(events, ({ event }) => event.json.length);
      const byTopic = [...groupBy(all, ({ topic }) => named(topic))];
      const store = ([topic, own]: [string, AddressedEvent[]]) =>
        this.#store(
          topic,
          own.map(({ event }) => event),
          reservation,
        );
      const weightOf = ([, own]: [string, AddressedEvent[]]) => own.length + TOPIC_WEIGHT;
      let failure: PromiseRejectedResult | undefined;
      for (const group of groupWithin(byTopic, EVENTS_AT_ONCE, weightOf)) {
        const outcomes = await Promise.allSettled(group.map(store));
        failure ??= outcomes.find((outcome) => outcome.status === 'rejected');
      }
      if (failure) throw failure.reason;
    } finally {
      if (!this.#reservation) reservation.release();
    }
  }

  /** Resolves to the reply's JSON. The event's `ttl` is how long to wait, in units of `ttlUnitMs`. */
  request(
    { topic, event }: AddressedEvent,
    signal: AbortSignal,
    ttlUnitMs = 1,
  ): Promise<Uint8Array> {
    const { ttl, emcorrelationid } = attributesOf(event.json);
    const ttlMs = Math.ceil(Number(ttl) * ttlUnitMs);
    const timeoutMs = ttlMs > 0 ? Math.min(ttlMs, REQUEST_MS_MAX) : REQUEST_MS_DEFAULT;
    // An id that was copied from another request, along with its other properties, is in use.
    const request =
      emcorrelationid === undefined
        ? event
        : parseEvent(withAttributes(event.json, { emcorrelationid: null }), UNLIMITED);
    return this.#mesh.publishing.request(this.#context, named(topic), request, {
      timeoutMs,
      signal,
      reservation: this.#reservation,
    });
  }

  /** As in EventMesh, a reply finds its request by the properties that it has copied from it. */
  async reply({ event }: AddressedEvent): Promise<void> {
    const { emcorrelationid } = attributesOf(event.json);
    if (emcorrelationid === undefined) {
      throw new MeshError(
        'INVALID_REQUEST',
        "a reply must have its request's properties, among them emcorrelationid",
      );
    }
    await this.#mesh.publishing.reply(this.#context, String(emcorrelationid), event);
  }

  /** These clients' ids are not unique, so their events are not deduplicated. */
  async #store(
    topic: string,
    events: readonly MeshEvent[],
    reservation: Reservation | undefined,
  ): Promise<void> {
    const { publishing } = this.#mesh;
    const current = entryOf(this.#sessions, topic, () => ({
      session: publishing.openSession(),
      inFlight: 0,
    }));
    const forget = () => this.#sessions.get(topic) === current && this.#sessions.delete(topic);
    current.inFlight += 1;
    try {
      await publishing.publish(this.#context, topic, events, current.session, {
        keepRepeats: true,
        reservation,
      });
      if (--current.inFlight === 0) forget();
    } catch (error) {
      forget();
      throw error;
    }
  }
}

function named(topic: string): string {
  if (topic !== '') return topic;
  throw new MeshError('INVALID_EVENT', "no topic is named; a CloudEvent's is its subject");
}
