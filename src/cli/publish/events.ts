import type { Readable } from 'node:stream';
import hyperid from 'hyperid';
import { quote } from '../../lib/json/json-error.js';
import type { JsonMember } from '../../lib/json/scanner.js';
import { decodeString, withoutSpace } from '../../lib/json/text.js';
import { hasCode, MeshError } from '../../model/errors.js';
import { type EventLimits, parseEvent } from '../../model/event/index.js';
import { DEFAULT_LIMITS } from '../../model/limits.js';
import { InputError, tooLarge } from './input-error.js';
import { joinChunks } from './join-chunks.js';
import type { Place } from './place.js';
import { type InputObject, ObjectSplitter } from './splitter.js';

const BACKSLASH = 0x5c;
const TILDE = 0x7e;
const CLOSE_BRACE = Buffer.from('}');

/** A chunk may hold very many tiny objects, each of which grows when it is wrapped. */
const EVENTS_AT_ONCE_MAX = 1000;

/** Of a fixed length, so that an event that passed the check cannot outgrow the limit later. */
const uniqueId = hyperid({ urlSafe: true, fixedLength: true });

export interface EventOptions {
  readonly type: string;
  readonly source: string;
  readonly key?: string;
  readonly maxEventSize?: number;
  /** Wrapped objects get this id and no time, so that the same object makes the same event. */
  readonly constantId?: string;
}

/** A valid event on one line, and where it came from. */
export interface InputEvent {
  readonly json: Uint8Array;
  readonly place: Place;
  readonly isWrapped: boolean;
}

/**
 * Yields every event before the first fault, several at a time, and then throws an `InputError`.
 * The events of an input that has passed already are not checked again.
 */
export async function* readEvents(
  chunks: Readable,
  options: EventOptions,
  hasPassed = false,
): AsyncGenerator<InputEvent[]> {
  const limits = {
    ...DEFAULT_LIMITS,
    eventBytes: options.maxEventSize ?? DEFAULT_LIMITS.eventBytes,
  };
  const splitter = new ObjectSplitter(limits.eventBytes);
  for await (const chunk of joinChunks(chunks, () => splitter.wantedBytes)) {
    const time = new Date().toISOString();
    const events: InputEvent[] = [];
    try {
      for (const object of splitter.push(chunk)) {
        const event = toEvent(object, options, time);
        if (!hasPassed) check(event, limits);
        if (events.push(event) === EVENTS_AT_ONCE_MAX) yield events.splice(0);
      }
    } finally {
      if (events.length > 0) yield events;
    }
  }
  splitter.end();
}

function toEvent(object: InputObject, options: EventOptions, time: string): InputEvent {
  const { text, place } = object;
  const line = object.hasLineBreaks ? withoutSpace(text) : text;
  if (memberOf(object, 'specversion')) return { json: line, place, isWrapped: false };
  const attributes = JSON.stringify({
    specversion: '1.0',
    id: options.constantId ?? uniqueId(),
    source: options.source,
    type: options.type,
    time: options.constantId === undefined ? time : undefined,
    datacontenttype: 'application/json',
    partitionkey: keyOf(object, options.key),
  });
  const head = Buffer.from(`${attributes.slice(0, -1)},"data":`);
  return { json: Buffer.concat([head, line, CLOSE_BRACE]), place, isWrapped: true };
}

function check({ json, place }: InputEvent, limits: EventLimits): void {
  try {
    parseEvent(json, limits);
  } catch (error) {
    if (hasCode(error, 'EVENT_TOO_LARGE')) throw new InputError(place, tooLarge(limits.eventBytes));
    throw error instanceof MeshError ? new InputError(place, error.message) : error;
  }
}

/** A number keeps its spelling, so that two 64-bit ids never become one key. */
function keyOf(object: InputObject, field: string | undefined): string | undefined {
  if (field === undefined) return undefined;
  const member = memberOf(object, field);
  if (!member) throw new InputError(object.place, `no field ${quote(field)} for --key`);
  const text = object.bytes.toString('utf8', member.valueStart, member.end);
  if (/^(?:[{[]|null$|""$)/.test(text)) {
    const cause = `the field ${quote(field)} for --key must hold some text or a number`;
    throw new InputError(object.place, cause);
  }
  return text.startsWith('"') ? (JSON.parse(text) as string) : text;
}

/** Of two members with one name the last counts, as in `JSON.parse`. */
function memberOf({ bytes, members }: InputObject, name: string): JsonMember | undefined {
  return members.findLast(({ start, nameEnd }) => {
    // Most names differ from the one wanted before any byte that would need decoding.
    for (let at = start + 1; at < nameEnd - 1; at++) {
      const byte = bytes[at] ?? 0;
      if (byte === BACKSLASH || byte > TILDE) return decodeString(bytes, start, nameEnd) === name;
      if (byte !== name.charCodeAt(at - start - 1)) return false;
    }
    return nameEnd - start - 2 === name.length;
  });
}
