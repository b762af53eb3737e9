import { crc32 } from 'node:zlib';
import type { Attributes } from '../../../model/attributes.js';
import { sum } from '../../../model/collections.js';
import { MeshError } from '../../../model/errors.js';
import { attributesOf, type Digest, type MeshEvent } from '../../../model/event/index.js';
import { defineFormat } from '../../../storage/ports/format.js';
import type { LogRecord } from '../../../storage/ports/index.js';

/** On an event in a dead-letter topic: where it came from, and why. */
export interface DeadLetterNote {
  readonly kind: 'dead';
  readonly topic: string;
  readonly partition: number;
  readonly offset: number;
  readonly subscriptionId: string;
  readonly attempts: number;
  readonly reason: string;
  readonly atMs: number;
  /** The event's own values of the `dlq…` extensions, if it had any. */
  readonly replaced: Attributes;
}

/** On a replayed dead letter: only this subscription gets it. */
export interface ReplayNote {
  readonly kind: 'replay';
  readonly subscriptionId: string;
}

/** What the mesh stores beside an event. Consumers never see it, and publishers cannot set it. */
export type Note = DeadLetterNote | ReplayNote;

export type NotedEvent = Omit<MeshEvent, 'hash'> & { readonly note?: Note };

/** An event at its place in a log. */
export class LoggedEvent {
  readonly offset: number;
  readonly timeMs: number;
  readonly json: Uint8Array;
  readonly key: string | null;
  readonly digest: Digest;
  readonly expiresAtMs: number;
  readonly note: Note | undefined;
  #attributes: Attributes | undefined;

  constructor(offset: number, timeMs: number, json: Uint8Array, row: Row) {
    this.offset = offset;
    this.timeMs = timeMs;
    this.json = json;
    this.key = row[1];
    this.digest = row[2];
    this.expiresAtMs = row[3] ?? Infinity;
    this.note = row[4] ?? undefined;
  }

  /** Parsed when the first filter asks, and then shared by all. */
  get attributes(): Attributes {
    return (this.#attributes ??= attributesOf(this.json));
  }
}

// A record is: the CRC-32 of all that follows (4 bytes, big-endian), the length of the table
// (likewise), the table with a row for each event, and then the events' JSON texts.

type Row = readonly [
  bytes: number,
  key: string | null,
  digest: Digest,
  expiresAtMs: number | null,
  note: Note | null,
];

const tableFormat = defineFormat<readonly Row[]>('a log record', 1);
const TABLE_START = 8;

/** Returns the events too, as views of the record, so that their first buffer can be let go. */
export function encodeRecord(
  firstOffset: number,
  timeMs: number,
  events: readonly NotedEvent[],
): { record: LogRecord; events: LoggedEvent[] } {
  const rows = events.map(({ json, key, digest, expiresAtMs, note }): Row => [
    json.length,
    key,
    digest,
    expiresAtMs,
    note ?? null,
  ]);
  const table = tableFormat.encode(rows);
  const textStart = TABLE_START + table.length;
  const bytes = Buffer.allocUnsafe(textStart + sum(rows, (row) => row[0]));
  bytes.writeUInt32BE(table.length, 4);
  bytes.set(table, TABLE_START);
  let end = textStart;
  for (const { json } of events) {
    bytes.set(json, end);
    end += json.length;
  }
  bytes.writeUInt32BE(crc32(bytes.subarray(4)));
  const record = { firstOffset, endOffset: firstOffset + events.length, timeMs, bytes };
  return { record, events: eventsIn(record, rows, textStart) };
}

/** Throws RECORD_UNREADABLE, or FORMAT_TOO_NEW. */
export function decodeRecord(record: LogRecord): LoggedEvent[] {
  const { bytes } = record;
  const header = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  if (bytes.length < TABLE_START || header.getUint32(0) !== crc32(bytes.subarray(4))) {
    throw new MeshError('RECORD_UNREADABLE', 'a log record does not match its checksum');
  }
  const textStart = TABLE_START + header.getUint32(4);
  return eventsIn(record, tableFormat.decode(bytes.subarray(TABLE_START, textStart)), textStart);
}

function eventsIn(record: LogRecord, rows: readonly Row[], textStart: number): LoggedEvent[] {
  const { firstOffset, timeMs, bytes } = record;
  let start = bytes.byteOffset + textStart;
  return rows.map((row, index) => {
    const json = new Uint8Array(bytes.buffer, start, row[0]);
    start += row[0];
    return new LoggedEvent(firstOffset + index, timeMs, json, row);
  });
}
