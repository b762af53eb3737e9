import type { Key, RootDatabase } from 'lmdb';
import { ignore } from '../../lib/async.js';
import { sum } from '../../lib/collections.js';
import { messageOf } from '../../lib/errors.js';
import { MeshError } from '../../model/errors.js';
import { checkContents, type Contents, type TableName, upgrade } from './layout.js';
import { openFile } from './open-file.js';
import { BYTES, openRaw, packed, type RawTable, Table } from './table.js';

const READER_CHECK_MS = 10_000;

interface TreeStats {
  readonly treeBranchPageCount: number;
  readonly treeLeafPageCount: number;
  readonly overflowPages: number;
}

interface FileStats {
  readonly pageSize: number;
  readonly lastPageNumber: number;
  readonly root: TreeStats;
  /** The tree that lists the free pages. */
  readonly free: TreeStats;
}

/** Is awaited before a file of an earlier release is changed. If it rejects, the file stays as it is. */
export type BeforeUpgrade = (contents: Contents) => Promise<void>;

/**
 * One LMDB file, used only by the thread that opened it. Worker threads can be killed, and one
 * that died inside a transaction would keep the write lock for good.
 */
export class Environment {
  readonly path: string;
  readonly system: RawTable;
  readonly sequences: Table<number, string>;
  readonly #root: RootDatabase;
  readonly #tables: RawTable[] = [];
  readonly #readerCheck: NodeJS.Timeout;
  #lastRefusal: { readonly reusableBytes: number } | undefined;
  #firstStep: () => () => void = () => ignore;
  #onRefusal: () => void = ignore;
  #pause: Promise<void> | undefined;

  private constructor(path: string, root: RootDatabase) {
    this.path = path;
    this.#root = root;
    this.system = this.rawTable('system');
    this.sequences = this.table('sequences');
    // A backup that was killed would otherwise keep every page of its snapshot from being reused.
    this.#readerCheck = setInterval(() => this.#root.readerCheck(), READER_CHECK_MS).unref();
  }

  /** Creates the file if need be. Call `checkPages` on one that exists first. */
  static async open(path: string, beforeUpgrade?: BeforeUpgrade): Promise<Environment> {
    const root = openFile(path, {
      // Waiting steps share a transaction anyway. This would add a promise that nobody can handle,
      // whose rejection ends the process when a commit fails.
      eventTurnBatching: false,
    });
    try {
      const contents = checkContents(root, path, { isThorough: false });
      if (!contents.isCurrent) {
        await beforeUpgrade?.(contents);
        upgradeOrExplain(root, path);
      }
      return new Environment(path, root);
    } catch (error) {
      await root.close();
      throw error;
    }
  }

  /** Of the last write that failed in its commit: the free pages that were of no use to it. */
  get lastRefusal() {
    return this.#lastRefusal;
  }

  /** A table of small MessagePack values. */
  table<V, K extends Key>(name: TableName): Table<V, K> {
    return new Table(this.path, name, this.rawTable(name), packed<V>());
  }

  binaryTable<K extends Key>(name: TableName): Table<Uint8Array, K> {
    return new Table(this.path, name, this.rawTable(name), BYTES);
  }

  /** Whoever uses it checks its rows. */
  rawTable(name: TableName): RawTable {
    const table = openRaw(this.#root, name);
    this.#tables.push(table);
    return table;
  }

  /** The pages of the file that no table uses. */
  reusableBytes(): number {
    const { pageSize, lastPageNumber, root, free } = this.system.getStats() as FileStats;
    const trees = [root, free, ...this.#tables.map((table) => table.getStats() as TreeStats)];
    const used = sum(
      trees,
      (tree) => tree.treeBranchPageCount + tree.treeLeafPageCount + tree.overflowPages,
    );
    // Pages 0 and 1 are the file's headers.
    return (lastPageNumber - 1 - used) * pageSize;
  }

  /** `firstStep` runs ahead of each write's own, and what it returns once that has committed. */
  precedeWrites(firstStep: () => () => void, onRefusal: () => void): void {
    this.#firstStep = firstStep;
    this.#onRefusal = onRefusal;
  }

  /**
   * Runs the step in the next transaction, which it shares with all others that are waiting, and
   * resolves once that is synced. A step that throws is rolled back alone.
   */
  async write<T>(step: () => T): Promise<T> {
    if (this.#pause) await this.#pause;
    const [afterCommit, result] = await this.commit(() => [this.#firstStep(), step()] as const);
    afterCommit();
    return result;
  }

  /** Holds back every `write` while the task runs, so that its commits share their transactions with none. */
  alone(task: () => Promise<void>): Promise<void> {
    // Those that are waiting for a transaction already go first.
    const running = this.commit(ignore).then(task, task);
    this.#pause = running.catch(ignore).then(() => (this.#pause = undefined));
    return running;
  }

  /** A write with no first step, which is never held back. */
  async commit<T>(step: () => T): Promise<T> {
    try {
      return await this.#root.childTransaction(step);
    } catch (error) {
      if (error instanceof MeshError || !isCommitFailure(error)) throw error;
      const cause = await error.commitError.then(ignore, (reason: unknown) => reason);
      // Before the journals' reserve is freed, whose pages are of use.
      this.#lastRefusal = { reusableBytes: this.reusableBytes() };
      this.#onRefusal();
      throw new MeshError('UNAVAILABLE', `the disk refused a write: ${messageOf(cause)}`);
    }
  }

  /** The next number of a named sequence, starting at 1. Call it inside `write`. */
  next(sequence: string): number {
    const value = (this.sequences.get(sequence) ?? 0) + 1;
    this.sequences.put(sequence, value);
    return value;
  }

  close(): Promise<void> {
    clearInterval(this.#readerCheck);
    return this.#root.close();
  }
}

function upgradeOrExplain(root: RootDatabase, path: string): void {
  try {
    upgrade(root, path);
  } catch (cause) {
    if (cause instanceof MeshError) throw cause;
    const problem = `cannot write this release's layout to ${path} (${messageOf(cause)})`;
    throw new Error(`${problem}; its data is unchanged, so make room and start again`, {
      cause,
    });
  }
}

function isCommitFailure(error: unknown): error is { commitError: Promise<unknown> } {
  return error instanceof Error && 'commitError' in error;
}

/** Runs a synchronous read as the port promises it: a failure is a rejection. */
export function asPromise<T>(read: () => T): Promise<T> {
  return new Promise((resolve) => resolve(read()));
}

/** Takes items up to and including the one that reaches `maxBytes`. */
export function takeBytes<T extends { bytes: Uint8Array }>(
  items: Iterable<T>,
  maxBytes: number,
): T[] {
  const taken: T[] = [];
  let bytes = 0;
  for (const item of items) {
    taken.push(item);
    bytes += item.bytes.length;
    if (bytes >= maxBytes) break;
  }
  return taken;
}
