import { digestOf } from '../../../model/event/digest.js';
import type { EventMessage, IncomingEvent } from '../protocol.js';

/**
 * A message's events, with the digests by which a log knows them. A dead letter, a replay or an event
 * that is no retry may have equals, so it is known by its place among its sender's messages.
 */
export function withMailDigests({ sender, sequence, body }: EventMessage): IncomingEvent[] {
  return body.map((event, index) =>
    event.note || event.isNoRetry
      ? { ...event, digest: digestOf(`${sender} ${sequence} ${index}`) }
      : event,
  );
}
