import { partitionPoint } from '../../../lib/collections.js';

/** Null is a tombstone, which hides the key's older values. */
export type Value = Uint8Array | null;

export interface Entries {
  readonly keys: string[];
  readonly values: Value[];
}

/** What an entry takes in memory besides its key and its value. */
export const ENTRY_OVERHEAD_BYTES = 128;

export function sizeOf(key: string, value: Value): number {
  return ENTRY_OVERHEAD_BYTES + key.length + (value?.length ?? 0);
}

/** Where a key is among sorted ones, or else where it belongs. */
export function positionOf(keys: readonly string[], key: string): number {
  return partitionPoint(keys, (own) => own < key);
}

/** Some entries in order. Their source has no others up to `lastKey`. */
export interface Slice extends Entries {
  readonly lastKey: string;
}

/** The memtable or a run. */
export interface Source {
  /** Its keys before this one do not count. */
  readonly from: string;
  /** The first slice that reaches the key. It may begin earlier. */
  sliceAt(key: string): Slice | undefined | Promise<Slice | undefined>;
}

interface Cursor {
  readonly source: Source;
  /** Its next key. While it has no slice, the lowest that this can be. */
  key: string;
  slice: Slice | undefined;
  at: number;
}

/**
 * Visits each key in order, with its value in the last source that has it, until `visit` returns
 * false. A source is read only once its turn has come. Resolves to where the next walk would go on,
 * or to undefined if nothing is left.
 */
export async function walk(
  sources: readonly Source[],
  { from = '', before }: { from?: string; before?: string },
  visit: (key: string, value: Value) => boolean,
): Promise<string | undefined> {
  const cursors = sources.map((source): Cursor => {
    return { source, key: source.from > from ? source.from : from, slice: undefined, at: 0 };
  });
  let visited: string | undefined;
  for (let wantsMore = true; cursors.length > 0;) {
    const cursor = cursors.reduce((lowest, own) => (own.key <= lowest.key ? own : lowest));
    const { key, slice } = cursor;
    if (key !== visited && (!wantsMore || (before !== undefined && key >= before))) return key;
    if (slice) {
      if (key !== visited) wantsMore = visit(key, slice.values[cursor.at] ?? null);
      visited = key;
      moveTo(cursor, slice, cursor.at + 1);
      continue;
    }
    const next = await cursor.source.sliceAt(key);
    if (next) moveTo(cursor, next, positionOf(next.keys, key));
    else cursors.splice(cursors.indexOf(cursor), 1);
  }
  return undefined;
}

function moveTo(cursor: Cursor, slice: Slice, at: number): void {
  const key = slice.keys[at];
  cursor.key = key ?? `${slice.lastKey}\0`;
  cursor.slice = key === undefined ? undefined : slice;
  cursor.at = at;
}
