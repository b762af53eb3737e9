import type { Database, Key, RootDatabase } from 'lmdb';
import { ignore } from '../../model/async.js';
import { sum } from '../../model/collections.js';
import { MeshError, messageOf } from '../../model/errors.js';
import { checkVersion } from '../ports/format.js';
import { openFile } from './open-file.js';

/** The layout of the tables. The values in them carry versions of their own. */
const LAYOUT_VERSION = 1;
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

/** Sorts after every number and string, so it ends the range of keys that share a prefix. */
export const LAST = Buffer.from([0xff]);

/**
 * One LMDB file, used only by the thread that opened it. Worker threads can be killed, and one
 * that died inside a transaction would keep the write lock for good.
 */
export class Environment {
  readonly #root: RootDatabase;
  readonly #system: Database<number, string>;
  readonly #tables: Pick<Database, 'getStats'>[] = [];
  readonly #readerCheck: NodeJS.Timeout;
  #refusedWrites = 0;

  private constructor(path: string) {
    this.#root = openFile(path, {
      maxDbs: 16,
      // With overlapping syncs, readers would see a commit that a power cut can still undo.
      overlappingSync: false,
      // Waiting steps share a transaction anyway. This would add a promise that nobody can handle,
      // whose rejection ends the process when a commit fails.
      eventTurnBatching: false,
    });
    this.#system = this.table('system');
    // A backup that was killed would otherwise keep every page of its snapshot from being reused.
    this.#readerCheck = setInterval(() => this.#root.readerCheck(), READER_CHECK_MS).unref();
  }

  static async open(path: string): Promise<Environment> {
    const environment = new Environment(path);
    try {
      const found = environment.#system.get('layout');
      checkVersion(path, found ?? LAYOUT_VERSION, LAYOUT_VERSION);
      if (found === undefined) {
        await environment.write(() => environment.#system.putSync('layout', LAYOUT_VERSION));
      }
      return environment;
    } catch (error) {
      await environment.close();
      throw error;
    }
  }

  /** How many writes have failed in their commit. */
  get refusedWrites(): number {
    return this.#refusedWrites;
  }

  /** A table of small MessagePack values. */
  table<V, K extends Key>(name: string): Database<V, K> {
    const options = { name, encoder: { useRecords: false, copyBuffers: true } };
    return this.#listed(this.#root.openDB<V, K>(options));
  }

  binaryTable<K extends Key>(name: string): Database<Uint8Array, K> {
    return this.#listed(this.#root.openDB<Uint8Array, K>({ name, encoding: 'binary' }));
  }

  /** The pages of the file that no table uses. */
  reusableBytes(): number {
    const { pageSize, lastPageNumber, root, free } = this.#system.getStats() as FileStats;
    const trees = [root, free, ...this.#tables.map((table) => table.getStats() as TreeStats)];
    const used = sum(
      trees,
      (tree) => tree.treeBranchPageCount + tree.treeLeafPageCount + tree.overflowPages,
    );
    // Pages 0 and 1 are the file's headers.
    return (lastPageNumber - 1 - used) * pageSize;
  }

  /**
   * Runs the step in the next transaction, which it shares with all others that are waiting, and
   * resolves once that is synced. A step that throws is rolled back alone.
   */
  async write<T>(step: () => T): Promise<T> {
    try {
      return await this.#root.childTransaction(step);
    } catch (error) {
      if (error instanceof MeshError || !isCommitFailure(error)) throw error;
      const cause = await error.commitError.then(ignore, (reason: unknown) => reason);
      this.#refusedWrites += 1;
      throw new MeshError('UNAVAILABLE', `the disk refused a write: ${messageOf(cause)}`);
    }
  }

  /** The next number of a named sequence, starting at 1. Call it inside `write`. */
  next(sequence: string): number {
    const value = (this.#system.get(sequence) ?? 0) + 1;
    this.#system.putSync(sequence, value);
    return value;
  }

  close(): Promise<void> {
    clearInterval(this.#readerCheck);
    return this.#root.close();
  }

  #listed<Table extends Pick<Database, 'getStats'>>(table: Table): Table {
    this.#tables.push(table);
    return table;
  }
}

function isCommitFailure(error: unknown): error is { commitError: Promise<unknown> } {
  return error instanceof Error && 'commitError' in error;
}

/** Runs a synchronous read as the port promises it: a failure is a rejection. */
export function reading<T>(read: () => T): Promise<T> {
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
