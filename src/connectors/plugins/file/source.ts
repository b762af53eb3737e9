import { sleep, systemClock as clock } from '../../../lib/clock.js';
import type { Source } from '../../index.js';
import { entryAt } from './folder.js';
import { FileMoved } from './followed-file.js';
import { positionSchema } from './position.js';
import { findFile, type FoundFile } from './rotation.js';
import { type ReadEnd, RowReader } from './row-reader.js';
import type { SourceConfig } from './settings.js';

// The source repeats two steps. rotation.ts finds the file that holds the position, or the one after
// it. A `RowReader` then reads that file until it is rotated, deleted or rewritten.

/** A save or a rotation that is under way looks like a loss. It gets this many pauses to finish. */
const PAUSES_MAX = 10;
const PAUSE_MS = 100;

export const readFile: Source<SourceConfig> = async function* (config, context) {
  const { position, signal, warn } = context;
  let last: ReadEnd | undefined;
  if (position !== undefined) last = { position: positionSchema.parse(JSON.parse(position)) };
  // Finding the position reads all before it. For a huge file, that would count as a hung start.
  if (last) yield { records: [] };
  for (let isMissing = false; !signal.aborted;) {
    const found = await findSettled(config.path, last, signal);
    if (!found) {
      if (!isMissing)
        warn(
          last
            ? `${config.path} is gone, and with it anything after byte ${last.position.offset}`
            : `${config.path} is not there yet; check config.path`,
        );
      isMissing = true;
      yield { records: [] };
      await sleep(clock, config.pollMs, signal);
      continue;
    }
    isMissing = false;
    try {
      last = yield* new RowReader(found, last, config, context).batches();
    } finally {
      await found.file.close();
    }
  }
};

/** Searches a second time if the first result suggests a loss. */
async function findSettled(path: string, last: ReadEnd | undefined, signal: AbortSignal) {
  for (let isRepeat = false; ; isRepeat = true) {
    let found: FoundFile | undefined;
    try {
      found = await findFile(path, last?.position, last?.endReason, signal);
    } catch (error) {
      if (error instanceof FileMoved) continue;
      throw error;
    }
    const isDoubtful = found ? found.relation === 'other' || found.loss : last;
    if (isRepeat || !isDoubtful) return found;
    await found?.file.close();
    await untilSizeIsStable(path, signal);
  }
}

async function untilSizeIsStable(path: string, signal: AbortSignal): Promise<void> {
  let size = (await entryAt(path))?.size;
  for (let pauses = 0; pauses < PAUSES_MAX && !signal.aborted; pauses++) {
    await sleep(clock, PAUSE_MS, signal);
    const before = size;
    size = (await entryAt(path))?.size;
    if (size && size === before) return;
  }
}
