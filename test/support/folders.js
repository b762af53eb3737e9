import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

const folders = [];
process.once('exit', () => {
  for (const folder of folders) rmSync(folder, { recursive: true, force: true });
});

/** An empty folder that lasts as long as this process, and so outlives any server that uses it. */
export function scratchFolder() {
  folders.push(mkdtempSync(join(tmpdir(), 'actormesh-')));
  return folders.at(-1);
}
