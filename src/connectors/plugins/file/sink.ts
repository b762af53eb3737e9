import { type FileHandle, mkdir, open, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { BadSetting, type Sink } from '../../index.js';
import type { SinkConfig } from './settings.js';

const LINE_FEED = 0x0a;
const SCAN_BYTES = 64 * 1024;

export const openFileSink: Sink<SinkConfig> = async ({ path }) => {
  let handle = await openForAppending(path);
  return {
    async writeBatch(entries) {
      if (await isRotated(handle, path)) {
        const rotated = handle;
        handle = await openForAppending(path);
        await rotated.close();
      }
      await handle.appendFile(entries.map(({ text }) => `${text}\n`).join(''));
      await handle.datasync();
      return [];
    },
    close: () => handle.close(),
  };
};

async function openForAppending(path: string): Promise<FileHandle> {
  let handle: FileHandle | undefined;
  try {
    await mkdir(dirname(path), { recursive: true });
    handle = await open(path, 'a+');
    // A pipe or a terminal would take each batch, fail to sync, and so get it again for ever.
    if (!(await handle.stat()).isFile()) throw new Error(`${path} is not a file`);
    await repairLastLine(handle);
    await syncFolder(dirname(path));
    return handle;
  } catch (error) {
    await handle?.close();
    throw new BadSetting('path', error);
  }
}

/** A write that was cut short was never acked, so its events come again. */
async function repairLastLine(handle: FileHandle): Promise<void> {
  const { size } = await handle.stat();
  const pieces: Buffer[] = [];
  let start = size;
  while (start > 0) {
    const length = Math.min(start, SCAN_BYTES);
    const { buffer } = await handle.read(Buffer.alloc(length), 0, length, start - length);
    const piece = buffer.subarray(buffer.lastIndexOf(LINE_FEED) + 1);
    pieces.unshift(piece);
    start -= piece.length;
    if (piece.length < length) break;
  }
  if (start === size) return;
  // What is whole, or is not of our making, may be somebody's only copy.
  if (isTorn(Buffer.concat(pieces).toString())) await handle.truncate(start);
  else await handle.appendFile('\n');
}

function isTorn(line: string): boolean {
  try {
    JSON.parse(line);
    return false;
  } catch {
    // After a power cut, a file system may show zeros where the data was to go.
    return line.startsWith('{') || line.startsWith('\0');
  }
}

/** A new file is durable only once its folder is. Windows cannot sync one. */
async function syncFolder(path: string): Promise<void> {
  if (process.platform === 'win32') return;
  const folder = await open(path);
  await folder.sync().finally(() => folder.close());
}

async function isRotated(handle: FileHandle, path: string): Promise<boolean> {
  const [held, named] = await Promise.all([handle.stat(), stat(path).catch(() => undefined)]);
  return held.ino !== named?.ino;
}
