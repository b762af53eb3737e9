import { groupWithin } from '../../../lib/collections.js';
import type { Attributes } from '../../../model/event/attribute-map.js';
import type { Digest, MeshEvent } from '../../../model/event/index.js';
import type { Trace } from '../../../model/trace.js';

/** A record is the unit of reading, of trimming and of damage, so many events make several. */
const RECORD_BYTES = 64 * 1024;

/** On an event in a dead-letter topic: where it came from, and why. */
export interface DeadLetterNote {
  readonly kind: 'dead';
  readonly topic: string;
  readonly partition: number;
  readonly offset: number;
  /** When the original was stored. Version 0.1 did not note it. */
  readonly storedAtMs?: number;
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

export interface NotedEvent extends Omit<MeshEvent, 'hash'> {
  readonly note?: Note;
  readonly isNoRetry?: boolean;
}

/** What is known of some events besides their text, with a column for each fact. */
export interface EventTable {
  readonly lengths: number[];
  readonly keys: (string | null)[];
  /** Two numbers for each event. */
  readonly digests: number[];
  readonly expiries: (number | null)[];
  readonly notes: (Note | null)[];
  readonly traces: (Trace | null)[];
}

/** Events on their way to a log, at most a record's worth. */
export interface EventBatch {
  readonly table: EventTable;
  /** Their JSON, as views of the body that they came in. They are copied once, into the record. */
  readonly texts: readonly Uint8Array[];
  /** Of all the texts. */
  readonly bytes: number;
}

/** Divides items, in their order, into groups that each fit a record or have a single member. */
export function perRecord<T>(items: readonly T[], bytesOf: (item: T) => number): T[][] {
  return groupWithin(items, RECORD_BYTES, bytesOf);
}

export function toBatches(events: readonly NotedEvent[]): EventBatch[] {
  return perRecord(events, ({ json }) => json.length).map((group) => {
    const digests: number[] = [];
    let bytes = 0;
    for (const { json, digest } of group) {
      digests.push(digest[0], digest[1]);
      bytes += json.length;
    }
    const table = {
      lengths: group.map(({ json }) => json.length),
      keys: group.map(({ key }) => key),
      digests,
      expiries: group.map(({ expiresAtMs }) => expiresAtMs),
      notes: group.map(({ note }) => note ?? null),
      traces: group.map(({ trace }) => trace),
    };
    return { table, texts: group.map(({ json }) => json), bytes };
  });
}

export function eventsOf({ table, texts }: EventBatch): NotedEvent[] {
  return texts.map((json, index) => ({
    json,
    key: table.keys[index] ?? null,
    digest: digestAt(table, index),
    expiresAtMs: table.expiries[index] ?? null,
    note: table.notes[index] ?? undefined,
    trace: table.traces[index] ?? null,
  }));
}

export function digestAt({ digests }: EventTable, index: number): Digest {
  return [digests[2 * index] ?? 0, digests[2 * index + 1] ?? 0];
}

export function joinTables(tables: readonly EventTable[]): EventTable {
  if (tables.length === 1 && tables[0]) return tables[0];
  const joined: EventTable = {
    lengths: [],
    keys: [],
    digests: [],
    expiries: [],
    notes: [],
    traces: [],
  };
  for (const { lengths, keys, digests, expiries, notes, traces } of tables) {
    joined.lengths.push(...lengths);
    joined.keys.push(...keys);
    joined.digests.push(...digests);
    joined.expiries.push(...expiries);
    joined.notes.push(...notes);
    joined.traces.push(...traces);
  }
  return joined;
}
