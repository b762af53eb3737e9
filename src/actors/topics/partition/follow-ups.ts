import { entryOf, sum } from '../../../lib/collections.js';
import { MeshError } from '../../../model/errors.js';
import type { ActorContext } from '../../runtime/actor.js';
import { mailEvents } from '../log/mail-events.js';
import type { FollowUp, IncomingEvent } from '../protocol.js';

/** Mail waits in memory until its topic has it. Past this, acks with follow-ups get 429. */
const UNSENT_BYTES_MAX = 8 * 1024 * 1024;

/** The events that a turn's acks publish. As mail they commit with those acks, and arrive once. */
export class FollowUps {
  readonly #context: ActorContext;
  readonly #byTopic = new Map<string, IncomingEvent[]>();

  constructor(context: ActorContext) {
    this.#context = context;
  }

  checkRoom(): void {
    if (this.#context.unsentMailBytes() < UNSENT_BYTES_MAX) return;
    throw new MeshError(
      'OVERLOADED',
      'earlier follow-ups have not reached their topics yet; send the ack again',
    );
  }

  add(followUps: readonly FollowUp[]): void {
    this.#context.charge(sum(followUps, ({ event }) => event.json.length));
    for (const { topic, event } of followUps) entryOf(this.#byTopic, topic, () => []).push(event);
  }

  /** Call it at the end of each turn. */
  mail(): void {
    if (this.#byTopic.size === 0) return;
    for (const [topic, events] of this.#byTopic) mailEvents(this.#context, topic, events);
    this.#byTopic.clear();
  }
}
