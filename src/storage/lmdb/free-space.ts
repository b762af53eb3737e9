import { open, rm, stat, statfs } from 'node:fs/promises';
import { dirname } from 'node:path';
import type { Environment } from './environment.js';
import { PRIVATE } from './files.js';

/** How far the file must be able to grow before a disk that has refused a write is believed again. */
const PROBE_BYTES = 1024 * 1024;
/** Free pages that a backup was holding become usable when it ends, so they count again after this. */
const USELESS_MS = 30_000;

/**
 * Returns the function that works out how much more a data file can take. The file never shrinks,
 * so what a deletion frees shows only among its own pages.
 */
export function freeSpaceGauge(environment: Environment): () => Promise<number> {
  /** Set while the file cannot grow, to the reusable bytes that were of no use to the last write. */
  let uselessBytes: number | undefined;
  let refusal: Environment['lastRefusal'];
  let refusedAtMs = 0;
  let measuring: Promise<number> | undefined;

  async function measure(): Promise<number> {
    const reusable = environment.reusableBytes();
    if (environment.lastRefusal !== refusal) {
      refusal = environment.lastRefusal;
      uselessBytes = refusal?.reusableBytes;
      refusedAtMs = performance.now();
    } else if (uselessBytes && performance.now() - refusedAtMs > USELESS_MS) {
      uselessBytes = 0;
    }
    if (uselessBytes !== undefined && !(await canGrow(environment.path)))
      return Math.max(0, reusable - uselessBytes);
    uselessBytes = undefined;
    const { bavail, bsize } = await statfs(dirname(environment.path));
    return bavail * bsize + reusable;
  }

  return () => (measuring ??= measure().finally(() => (measuring = undefined)));
}

/** A quota, or a limit on the size of files, does not show as a full disk. Only a write tells. */
async function canGrow(path: string): Promise<boolean> {
  const probePath = `${path}.probe`;
  try {
    const { size } = await stat(path);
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
