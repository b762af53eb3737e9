import { type Clock, toSteadyMs } from '../../lib/clock.js';
import { entryOf } from '../../lib/collections.js';
import type { Assignment } from '../../model/connectors/definition.js';
import { MeshError } from '../../model/errors.js';
import type { ConnectorRecord, ConnectorStore, WorkerRecord, WorkerProcess } from './store.js';

export type WorkerHeartbeat = Omit<WorkerRecord, 'seenAtMs'>;

/** A worker's last heartbeat: its time in the record, and on this node's steady clock. */
interface Heard {
  readonly seenAtMs: number;
  readonly atMs: number;
  readonly lookedAtMs: number;
}

const isOwner = (worker: WorkerProcess, { owner }: ConnectorRecord) =>
  owner?.id === worker.id && owner.boot === worker.boot;

/**
 * Gives connectors to live workers. It has no leader and no timer: whichever node hears from a
 * worker does the round, and compare-and-set settles races. A connector stays while its worker lives.
 */
export class Scheduler {
  readonly #store: ConnectorStore;
  readonly #clock: Clock;
  readonly #startedAtMs: number;
  /** By tenant and id. */
  readonly #heard = new Map<string, Map<string, Heard>>();

  constructor(store: ConnectorStore, clock: Clock) {
    this.#store = store;
    this.#clock = clock;
    this.#startedAtMs = clock.now();
  }

  async workers(tenant: string): Promise<WorkerRecord[]> {
    return (await this.#list(tenant)).filter((worker) => this.#isLive(tenant, worker));
  }

  /** Resolves to all that the worker is to run. A registration deposes an earlier process of its id. */
  async heartbeat(
    tenant: string,
    beat: WorkerHeartbeat,
    kind: 'register' | 'heartbeat',
  ): Promise<Assignment[]> {
    const { id, boot } = beat;
    await this.#store.workers.change(tenant, id, (known) => {
      if (kind === 'heartbeat' && known && known.boot !== boot && this.#isLive(tenant, known)) {
        const cause = `another process has registered as the worker ${JSON.stringify(id)}`;
        throw new MeshError('CONNECTOR_FENCED', cause);
      }
      return { ...beat, seenAtMs: this.#clock.wallMs() };
    });
    const scheduled = await this.schedule(tenant);
    return scheduled.flatMap((record) => {
      const { definition, generation } = record;
      return definition && isOwner(beat, record) ? { definition, generation } : [];
    });
  }

  async leave(tenant: string, id: string, boot: string | undefined): Promise<void> {
    await this.#store.workers.change(tenant, id, (known) =>
      boot === undefined || known?.boot === boot ? undefined : known,
    );
    await this.schedule(tenant);
  }

  /** One round. Resolves to the connectors that are the scheduler's. */
  async schedule(tenant: string): Promise<ConnectorRecord[]> {
    const { connectors } = this.#store;
    // In this order, a worker that owns one of these is among those read next.
    const records = (await connectors.list(tenant)).filter(({ origin }) => origin === 'api');
    const loads = (await this.#pruneWorkers(tenant)).map((worker) => ({
      worker: { id: worker.id, boot: worker.boot },
      count: records.filter((record) => isOwner(worker, record)).length,
    }));
    return Promise.all(
      records.map(async (record) => {
        if (loads.some(({ worker }) => isOwner(worker, record))) return record;
        const [least] = loads.sort((a, b) => a.count - b.count);
        if (!least && !record.owner) return record;
        if (least) least.count += 1;
        const owner = least?.worker ?? null;
        return connectors.change(tenant, record.id, (current = record) =>
          current.generation === record.generation
            ? { ...current, owner, generation: current.generation + 1, report: null }
            : current,
        );
      }),
    );
  }

  /** Removes the dead workers, and resolves to the live ones. */
  async #pruneWorkers(tenant: string): Promise<WorkerRecord[]> {
    const { workers } = this.#store;
    const ifLive = (worker: WorkerRecord | undefined) =>
      worker && this.#isLive(tenant, worker) ? worker : undefined;
    const checked = await Promise.all(
      (await this.#list(tenant)).map(
        async (worker) => ifLive(worker) ?? workers.change(tenant, worker.id, ifLive),
      ),
    );
    return checked.filter((worker) => worker !== undefined);
  }

  async #list(tenant: string): Promise<WorkerRecord[]> {
    const workers = await this.#store.workers.list(tenant);
    const heard = this.#heard.get(tenant);
    for (const id of heard?.keys() ?? [])
      if (!workers.some((worker) => worker.id === id)) heard?.delete(id);
    if (heard?.size === 0) this.#heard.delete(tenant);
    return workers;
  }

  /**
   * A record has its heartbeat's time of day, from a clock that may be another's or have been set
   * since. So it is believed only between this node's last look at the record and the present. A
   * worker could not be heard while this node was down, so that time does not count.
   */
  #isLive(tenant: string, { id, seenAtMs, expiresInMs }: WorkerRecord): boolean {
    const nowMs = this.#clock.now();
    const heard = entryOf(this.#heard, tenant, () => new Map<string, Heard>());
    const last = heard.get(id);
    const notBeforeMs = last?.lookedAtMs ?? this.#startedAtMs;
    const atMs =
      last?.seenAtMs === seenAtMs
        ? last.atMs
        : Math.min(nowMs, Math.max(notBeforeMs, toSteadyMs(this.#clock, seenAtMs)));
    heard.set(id, { seenAtMs, atMs, lookedAtMs: nowMs });
    return nowMs < atMs + expiresInMs;
  }
}
