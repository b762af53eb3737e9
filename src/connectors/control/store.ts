import type { ConnectorStatus, Definition } from '../../model/connectors/definition.js';
import { defineFormat, type Format } from '../../storage/ports/format.js';
import type { MetaStore } from '../../storage/ports/index.js';
import { scoped } from '../../storage/ports/meta-keys.js';
import { updateMeta } from '../../storage/ports/meta-update.js';

/** The offset is beside the generation, so that one compare-and-set both fences and stores it. */
export interface ConnectorRecord {
  readonly id: string;
  /**
   * `api`: the scheduler assigns it. `worker`: a worker has claimed it, and keeps its config to
   * itself. `none`: deleted. The record stays, since a generation must never come twice.
   */
  readonly origin: 'api' | 'worker' | 'none';
  readonly definition: Definition | null;
  readonly generation: number;
  readonly owner: WorkerProcess | null;
  readonly offset: string;
  readonly report: StoredReport | null;
}

/** A status, and the times of day between which it counts. An earlier release stored only the end. */
interface StoredReport {
  readonly status: ConnectorStatus;
  readonly fromMs?: number;
  readonly untilMs: number;
}

/** `boot` is the process id. It tells a worker from an earlier process of the same id. */
export interface WorkerProcess {
  readonly id: string;
  readonly boot: string;
}

export interface WorkerRecord extends WorkerProcess {
  readonly address: string;
  readonly seenAtMs: number;
  readonly expiresInMs: number;
}

/** One kind of record in the meta store, by tenant and id. */
function recordsIn<T>(meta: MetaStore, prefix: string, format: Format<T>) {
  const change = <Next extends T | undefined>(
    tenant: string,
    id: string,
    decide: (current: T | undefined) => Next | Promise<Next>,
  ): Promise<Next> => updateMeta(meta, prefix + scoped(tenant, id), format, decide);
  return {
    change,
    get: (tenant: string, id: string) => change(tenant, id, (current) => current),
    async list(tenant: string): Promise<T[]> {
      await meta.sync();
      const entries = await meta.list(prefix + scoped(tenant, ''));
      entries.sort((a, b) => (a.key < b.key ? -1 : 1));
      return entries.map(({ value }) => format.decode(value));
    },
  };
}

export const connectorStoreOf = (meta: MetaStore) => ({
  connectors: recordsIn<ConnectorRecord>(meta, 'connector/', defineFormat('a connector', 1)),
  workers: recordsIn<WorkerRecord>(
    meta,
    'connector-worker/',
    defineFormat("a connectors' worker", 1),
  ),
});

export type ConnectorStore = ReturnType<typeof connectorStoreOf>;

export function blankRecord(id: string): ConnectorRecord {
  return {
    id,
    origin: 'none',
    definition: null,
    generation: 0,
    owner: null,
    offset: '',
    report: null,
  };
}

/** The next generation. An offset means nothing to another plugin, so it is then left behind. */
export function redefined(
  record: ConnectorRecord,
  changes: Pick<ConnectorRecord, 'origin' | 'owner'> & { definition: Definition },
  nameOf: (className: string) => string,
): ConnectorRecord {
  const before = record.definition?.className ?? changes.definition.className;
  const isSamePlugin = nameOf(before) === nameOf(changes.definition.className);
  return {
    ...record,
    ...changes,
    generation: record.generation + 1,
    offset: isSamePlugin ? record.offset : '',
    report: null,
  };
}
