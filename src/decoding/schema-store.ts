import { hash } from 'node:crypto';
import type { Schema, SchemaRef } from '../framing/schema.js';
import type { Clock } from '../lib/clock.js';
import { MeshError } from '../model/errors.js';
import { defineFormat } from '../storage/ports/format.js';
import type { MetaStore } from '../storage/ports/index.js';
import { updateMeta } from '../storage/ports/meta-update.js';

const INDEXES = 'schema-index/';
const CONTENTS = 'schema/';
/** For each tenant. Its index is one value, so that a schema gets all its names in one write. */
const SCHEMAS_MAX = 1000;

/** What a schema is found by. */
export interface SchemaNames {
  readonly id: number;
  readonly guid?: string;
  readonly uuid?: string;
  readonly subject?: string;
  readonly version?: number;
}

export type SchemaContent = Required<Omit<Schema, 'status'>>;
export type SchemaSummary = SchemaNames & Pick<Schema, 'format'>;

interface IndexedSchema {
  readonly summary: SchemaSummary;
  readonly digest: string;
  readonly contentKey: string;
}

interface SchemaIndex {
  readonly entries: readonly IndexedSchema[];
  /** The highest id that was ever used. An id is not given out twice. */
  readonly lastId: number;
  readonly removals: number;
}

const EMPTY: SchemaIndex = { entries: [], lastId: 0, removals: 0 };
const indexFormat = defineFormat<SchemaIndex>('an index of schemas', 1);
const contentFormat = defineFormat<SchemaContent>('a schema', 1);

export type SchemaStore = Awaited<ReturnType<typeof openSchemaStore>>;

/** The schemas that are registered in the mesh itself. Only their index is kept in memory. */
export async function openSchemaStore(meta: MetaStore, clock: Clock) {
  const indexes = new Map<string, SchemaIndex>();
  const indexOf = (tenant: string) => indexes.get(tenant) ?? EMPTY;
  const removeContent = (key: string) => updateMeta(meta, key, contentFormat, () => undefined);
  const stopWatching = await meta.watch(INDEXES, ({ key, value }) => {
    indexes.set(key.slice(INDEXES.length), value ? indexFormat.decode(value) : EMPTY);
  });

  return {
    close: stopWatching,

    /** After a removal, a name may come to stand for another schema. */
    removalsOf: (tenant: string) => indexOf(tenant).removals,

    async list(tenant: string): Promise<SchemaSummary[]> {
      await meta.sync();
      return indexOf(tenant)
        .entries.map(({ summary }) => summary)
        .sort((a, b) => a.id - b.id);
    },

    async find(
      tenant: string,
      names: Partial<SchemaNames> | SchemaRef,
    ): Promise<(SchemaSummary & SchemaContent) | undefined> {
      await meta.sync();
      const entry = indexOf(tenant).entries.find(({ summary }) => sharesName(summary, names));
      const stored = entry && (await meta.get(entry.contentKey));
      return stored && { ...entry.summary, ...contentFormat.decode(stored.value) };
    },

    /** Registering the same again changes nothing. A missing id or version is the next one. */
    async add(
      tenant: string,
      names: Partial<SchemaNames>,
      content: SchemaContent,
    ): Promise<SchemaSummary> {
      const bytes = contentFormat.encode(content);
      const contentKey = `${CONTENTS}${tenant}/${clock.randomId()}`;
      const candidate = { digest: hash('sha256', bytes, 'base64'), contentKey };
      const isSame = ({ digest, summary }: IndexedSchema) =>
        digest === candidate.digest && hasNames(summary, names);

      // The content comes first, so that an entry never lacks it.
      await meta.compareAndSet(contentKey, 0, bytes);
      const { entries } = await updateMeta(meta, INDEXES + tenant, indexFormat, (current) => {
        const index = current ?? EMPTY;
        if (index.entries.some(isSame)) return index;
        const summary = { ...completed(names, index), format: content.format };
        const lastId = Math.max(index.lastId, summary.id);
        return { ...index, lastId, entries: [...index.entries, { ...candidate, summary }] };
      }).catch(async (error: unknown) => {
        // After any other failure the entry may have been written.
        if (error instanceof MeshError && error.status < 500) await removeContent(contentKey);
        throw error;
      });
      const entry = entries.find(isSame) as IndexedSchema;
      if (entry.contentKey !== contentKey) await removeContent(contentKey);
      return entry.summary;
    },

    /** Resolves to whether there was such a schema. */
    async remove(tenant: string, id: number): Promise<boolean> {
      const seen: { entry?: IndexedSchema } = {};
      await updateMeta(meta, INDEXES + tenant, indexFormat, (index) => {
        seen.entry = index?.entries.find(({ summary }) => summary.id === id);
        if (!index || !seen.entry) return index;
        const entries = index.entries.filter((entry) => entry !== seen.entry);
        return { ...index, entries, removals: index.removals + 1 };
      });
      if (seen.entry) await removeContent(seen.entry.contentKey);
      return seen.entry !== undefined;
    },
  };
}

function hasNames(own: SchemaNames, names: Partial<SchemaNames>): boolean {
  return (['id', 'guid', 'uuid', 'subject', 'version'] as const).every(
    (name) => names[name] === undefined || names[name] === own[name],
  );
}

function sharesName(own: SchemaNames, names: Partial<SchemaNames>): boolean {
  const shares = (name: keyof SchemaNames) => own[name] !== undefined && own[name] === names[name];
  return (
    shares('id') || shares('guid') || shares('uuid') || (shares('subject') && shares('version'))
  );
}

/** Throws if the index cannot take a schema of these names. */
function completed(names: Partial<SchemaNames>, { entries, lastId }: SchemaIndex): SchemaNames {
  const others = entries.map(({ summary }) => summary);
  const conflicting = others.find((other) => sharesName(other, names));
  if (conflicting) {
    throw new MeshError(
      'SCHEMA_CONFLICT',
      `schema ${conflicting.id} has that name and differs; a schema never changes, so use another name or delete it`,
    );
  }
  if (others.length >= SCHEMAS_MAX)
    throw new MeshError('SCHEMA_CONFLICT', `there are ${SCHEMAS_MAX} schemas already; delete some`);
  const { id = lastId + 1, subject } = names;
  if (id !== (id | 0)) throw new MeshError('SCHEMA_CONFLICT', 'no higher id is left; give one');
  if (subject === undefined) return { ...names, id };
  const versions = others.flatMap((other) =>
    other.subject === subject ? (other.version ?? 0) : 0,
  );
  return { ...names, id, version: names.version ?? Math.max(0, ...versions) + 1 };
}
