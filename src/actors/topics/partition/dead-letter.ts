import {
  attributesOf,
  parseEvent,
  toAttributeText,
  UNLIMITED,
  withAttributes,
} from '../../../model/event/index.js';
import type { DeadLetterNote, Note } from '../log/batch.js';
import type { IncomingEvent } from '../protocol.js';

// An event on its way to a dead-letter topic, and back.

const NO_EXTENSIONS = { dlqreason: null, dlqattempts: null, dlqsubscription: null };

export function toDeadLetter(
  json: Uint8Array,
  cause: Omit<DeadLetterNote, 'kind' | 'replaced'>,
): IncomingEvent {
  const own = Object.entries(attributesOf(json)).filter(([name]) =>
    Object.hasOwn(NO_EXTENSIONS, name),
  );
  const marked = withAttributes(json, {
    dlqreason: toAttributeText(cause.reason),
    dlqattempts: cause.attempts,
    dlqsubscription: cause.subscriptionId,
  });
  return noted(marked, { ...cause, kind: 'dead', replaced: Object.fromEntries(own) });
}

/** The event as it was before it became a dead letter. */
export function originalOf(json: Uint8Array, { replaced }: DeadLetterNote): Uint8Array {
  return withAttributes(json, { ...NO_EXTENSIONS, ...replaced });
}

export function toReplay(json: Uint8Array, note: DeadLetterNote): IncomingEvent {
  return noted(originalOf(json, note), { kind: 'replay', subscriptionId: note.subscriptionId });
}

/** Neither copy expires: one is there for an operator to see, and the other was asked for. */
function noted(json: Uint8Array, note: Note): IncomingEvent {
  return { ...parseEvent(json, UNLIMITED), expiresAtMs: null, note };
}
