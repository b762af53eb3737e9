import { open, rm, stat, statfs } from 'node:fs/promises';
import { dirname } from 'node:path';
import type { Environment } from './environment.js';
import { PRIVATE } from './files.js';

/** How far the file must be able to grow before a disk that has refused a write is believed again. */
const PROBE_BYTES = 1024 * 1024;
/** Free pages that a backup was holding become usable when it ends, so they count again after this. */
const USELESS_MS = 30_000;

/** Works out how much more a data file can take. */
export class FreeSpace {
  readonly #path: string;
  readonly #environment: Environment;
  /** Set while the file cannot grow, to the reusable bytes that were of no use to the last write. */
  #uselessBytes: number | undefined;
  #refusedWrites = 0;
  #refusedAtMs = 0;
  #measuring: Promise<number> | undefined;

  constructor(path: string, environment: Environment) {
    this.#path = path;
    this.#environment = environment;
  }

  /** The file never shrinks, so what a deletion frees shows only among its own pages. */
  freeBytes(): Promise<number> {
    return (this.#measuring ??= this.#measure().finally(() => (this.#measuring = undefined)));
  }

  async #measure(): Promise<number> {
    const reusable = this.#environment.reusableBytes();
    const { refusedWrites } = this.#environment;
    if (refusedWrites > this.#refusedWrites) {
      this.#uselessBytes = reusable;
      this.#refusedAtMs = performance.now();
    } else if (this.#uselessBytes && performance.now() - this.#refusedAtMs > USELESS_MS) {
      this.#uselessBytes = 0;
    }
    this.#refusedWrites = refusedWrites;
    if (this.#uselessBytes !== undefined && !(await this.#canGrow()))
      return Math.max(0, reusable - this.#uselessBytes);
    this.#uselessBytes = undefined;
    const { bavail, bsize } = await statfs(dirname(this.#path));
    return bavail * bsize + reusable;
  }

  /** A quota, or a limit on the size of files, does not show as a full disk. Only a write tells. */
  async #canGrow(): Promise<boolean> {
    const probePath = `${this.#path}.probe`;
    try {
      const { size } = await stat(this.#path);
      const probe = await open(probePath, 'w', PRIVATE);
      const { bytesWritten } = await probe
        .write(Buffer.alloc(PROBE_BYTES), 0, PROBE_BYTES, size)
        .finally(() => probe.close());
      return bytesWritten === PROBE_BYTES;
    } catch {
      return false;
    } finally {
      await rm(probePath, { force: true });
    }
  }
}
