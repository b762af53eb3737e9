import type { Readable } from 'node:stream';
import hyperid from 'hyperid';
import { quote } from '../../lib/json/json-error.js';
import { decodeString, withoutSpace } from '../../lib/json/text.js';
import type { TextPosition } from '../../lib/json/text-position.js';
import { hasCode, MeshError } from '../../model/errors.js';
import { type EventLimits, parseEvent } from '../../model/event/index.js';
import { DEFAULT_LIMITS } from '../../model/limits.js';
import { InputError, tooLarge } from './input-error.js';
import { joinChunks } from './join-chunks.js';
import { type InputObject, ObjectSplitter } from './splitter.js';

const CLOSE_BRACE = Buffer.from('}');

/** Of a fixed length, so that an event that passed the check cannot outgrow the limit later. */
const uniqueId = hyperid({ urlSafe: true, fixedLength: true });

export interface EventOptions {
  readonly type: string;
  readonly source: string;
  readonly key?: string;
  readonly maxEventSize?: number;
}

/** A valid event on one line, and where it came from. */
export interface InputEvent {
  readonly json: Uint8Array;
  readonly position: TextPosition;
  readonly isWrapped: boolean;
}

/** Yields every event before the first fault, and then throws an `InputError`. */
export async function* readEvents(
  chunks: Readable,
  options: EventOptions,
): AsyncGenerator<InputEvent> {
  const limits = {
    ...DEFAULT_LIMITS,
    eventBytes: options.maxEventSize ?? DEFAULT_LIMITS.eventBytes,
  };
  const splitter = new ObjectSplitter(limits.eventBytes);
  for await (const chunk of joinChunks(chunks, () => splitter.wantedBytes)) {
    for (const object of splitter.push(chunk)) yield toEvent(object, options, limits);
  }
  splitter.end();
}

function toEvent(object: InputObject, options: EventOptions, limits: EventLimits): InputEvent {
  const { text, position } = object;
  const isWrapped = valueOf(object, 'specversion') === undefined;
  const line = text.includes('\n') || text.includes('\r') ? withoutSpace(text) : text;
  try {
    const whole = isWrapped ? wrap(line, keyOf(object, options.key), options) : line;
    return { json: parseEvent(whole, limits).json, position, isWrapped };
  } catch (error) {
    if (hasCode(error, 'EVENT_TOO_LARGE'))
      throw new InputError(position, tooLarge(limits.eventBytes));
    throw error instanceof MeshError ? new InputError(position, error.message) : error;
  }
}

function wrap(data: Buffer, key: string | undefined, { source, type }: EventOptions): Buffer {
  const attributes = JSON.stringify({
    specversion: '1.0',
    id: uniqueId(),
    source,
    type,
    time: new Date().toISOString(),
    datacontenttype: 'application/json',
    partitionkey: key,
  });
  return Buffer.concat([Buffer.from(`${attributes.slice(0, -1)},"data":`), data, CLOSE_BRACE]);
}

/** A number keeps its spelling, so that two 64-bit ids never become one key. */
function keyOf(object: InputObject, field: string | undefined): string | undefined {
  if (field === undefined) return undefined;
  const text = valueOf(object, field)?.toString();
  if (text === undefined)
    throw new InputError(object.position, `no field ${quote(field)} for --key`);
  if (/^(?:[{[]|null$|""$)/.test(text)) {
    const cause = `the field ${quote(field)} for --key must hold some text or a number`;
    throw new InputError(object.position, cause);
  }
  return text.startsWith('"') ? (JSON.parse(text) as string) : text;
}

/** The JSON text of a member's value. Of two with one name the last counts, as in `JSON.parse`. */
function valueOf({ text, members }: InputObject, name: string): Buffer | undefined {
  const member = members.findLast(
    ({ start, nameEnd }) => decodeString(text, start, nameEnd) === name,
  );
  return member && text.subarray(member.valueStart, member.end);
}
