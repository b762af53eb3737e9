import { entryOf, groupBy } from '../../../lib/collections.js';
import type { Mesh, PublishSession, RequestContext } from '../../../mesh/index.js';
import { MeshError } from '../../../model/errors.js';
import { attributesOf, parseEvent, UNLIMITED, withAttributes } from '../../../model/event/index.js';
import type { AddressedEvent } from '../../../model/eventmesh/message.js';

const REQUEST_MS_DEFAULT = 10_000;
const REQUEST_MS_MAX = 3_600_000;

interface TopicSession {
  readonly session: PublishSession;
  inFlight: number;
}

/** The publishes, requests and replies of one connection, or of one call. */
export class AdapterPublisher {
  readonly #mesh: Mesh;
  readonly #context: RequestContext;
  /**
   * By topic, while a publish is under way. These clients never resend what was queued behind a
   * failure, so one topic's refusal must not reach another's events, nor any later ones.
   */
  readonly #sessions = new Map<string, TopicSession>();

  constructor(mesh: Mesh, context: RequestContext) {
    this.#mesh = mesh;
    this.#context = context;
  }

  /** These clients' ids are not unique, so their events are not deduplicated. */
  async publish(all: readonly AddressedEvent[]): Promise<void> {
    const byTopic = groupBy(all, ({ topic }) => named(topic));
    await Promise.all(Array.from(byTopic, ([topic, own]) => this.#store(topic, own)));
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

  async #store(topic: string, own: readonly AddressedEvent[]): Promise<void> {
    const events = own.map(({ event }) => event);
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
