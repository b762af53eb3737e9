import type { Resolver, Schema } from './schema.js';

export interface CatalogEntry extends Schema {
  readonly id?: number;
  readonly guid?: string;
  readonly uuid?: string;
  readonly subject?: string;
  readonly version?: number;
  /** With it, only a decoder of that namespace sees the entry. */
  readonly registry?: string;
}

type Names = Omit<CatalogEntry, keyof Schema>;

function keysOf(
  { id, guid, uuid, subject, version }: Names,
  registry: string | undefined,
): string[] {
  const names = [
    id !== undefined && ['id', id],
    guid !== undefined && ['guid', guid.toLowerCase()],
    uuid !== undefined && ['uuid', uuid.toLowerCase()],
    subject !== undefined && ['subject', subject, version],
  ];
  return names.filter(Boolean).map((name) => JSON.stringify([registry, name]));
}

/** A resolver that knows these schemas, as they are now, and no others. */
export function catalog(entries: readonly CatalogEntry[]): Resolver {
  const byKey = new Map<string, Schema>();
  for (const entry of structuredClone(entries)) {
    for (const key of keysOf(entry, entry.registry)) {
      if (byKey.has(key)) throw new TypeError(`two schemas go by ${key}`);
      byKey.set(key, entry);
    }
  }
  return (ref) => {
    const key = [...keysOf(ref, ref.registry), ...keysOf(ref, undefined)].find((each) =>
      byKey.has(each),
    );
    return structuredClone(byKey.get(key ?? ''));
  };
}
