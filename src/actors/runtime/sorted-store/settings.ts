import { CacheBudget } from '../../../lib/cache-budget.js';
import { entryOf } from '../../../lib/collections.js';
import type { ActorContext } from '../actor.js';

const KIB = 1024;
const MIB = 1024 * KIB;

/** The pages that one worker keeps in memory, over all its stores. A million keys take 2.5 MiB. */
const CACHE_BYTES = 48 * MIB;

/** Bytes are counted as `sizeOf` does. */
const DEFAULT_SIZES = {
  /** A page is the unit of reading and of damage. */
  pageBytes: 32 * KIB,
  /** The pages that one index page lists. */
  indexPages: 32,
  /** The memtable becomes a run at this size. A new owner reads all of it. */
  memtableBytes: 4 * MIB,
  /** Once a worker's memtables hold this much together, each is flushed at its share of that. */
  workerMemtableBytes: 64 * MIB,
  /** So many runs of about one size are merged. More would mean fewer writes, and more reads. */
  mergeRuns: 8,
  /** A turn merges this much, or a few times what it wrote itself. */
  mergeStepBytes: MIB,
};

type Sizes = Readonly<typeof DEFAULT_SIZES>;

/** An entry whose time is before the cutoff counts as deleted. */
export interface Expiry {
  timeOf(value: Uint8Array): number;
  /** If it goes back, the expired entries that are still on disk come back. */
  cutoff(): number;
}

export interface SortedStoreOptions {
  readonly expiry?: Expiry;
  /**
   * A damaged page is logged as an error. If this is given, it is called too and the page reads as
   * empty: its changes are lost, and older values of its keys show again. Otherwise whatever needs
   * the page fails with RECORD_UNREADABLE, which may be `endTurn`.
   */
  readonly onDamage?: () => void;
  /** They are not stored, and may differ from one start to the next. */
  readonly sizes?: Partial<Sizes>;
}

/** What all the stores of one worker share. */
interface WorkerMemory {
  readonly cache: CacheBudget;
  memtableBytes: number;
  /** Those that hold anything. */
  memtables: number;
  sizes?: Partial<Sizes>;
}

/** What the parts of one store share. */
export interface StoreSettings extends SortedStoreOptions {
  readonly context: ActorContext;
  readonly name: string;
  readonly sizes: Sizes;
  readonly worker: WorkerMemory;
}

/** Each worker has a view of storage of its own, also where several share a thread. */
const workers = new WeakMap<ActorContext['storage'], WorkerMemory>();

function workerOf(storage: ActorContext['storage']): WorkerMemory {
  return entryOf(workers, storage, () => ({
    cache: new CacheBudget(CACHE_BYTES),
    memtableBytes: 0,
    memtables: 0,
  }));
}

/** For all the stores of one worker. With small sizes, a simulation's few entries flush and merge. */
export function overrideSizes(storage: ActorContext['storage'], sizes: Partial<Sizes>): void {
  workerOf(storage).sizes = sizes;
}

export function settingsOf(
  context: ActorContext,
  name: string,
  options: SortedStoreOptions,
): StoreSettings {
  const worker = workerOf(context.storage);
  const sizes = { ...DEFAULT_SIZES, ...options.sizes, ...worker.sizes };
  return { ...options, context, name, worker, sizes };
}
