import { sleep, systemClock as clock } from '../../../lib/clock.js';
import type { Source } from '../../index.js';
import { entryAt } from './folder.js';
import { Moved } from './followed-file.js';
import { parsePosition } from './position.js';
import { find, type Found } from './rotation.js';
import { type Ending, Reading } from './row-reader.js';
import type { SourceConfig } from './settings.js';

/** A save or a rotation that is under way looks like a loss. It gets so many pauses to finish. */
const PAUSES_MAX = 10;
const PAUSE_MS = 100;

export const readFile: Source<SourceConfig> = async function* (config, context) {
  const { signal, warn } = context;
  const position = parsePosition(context.position);
  let last: Ending | undefined = position && { position };
  // Finding the place reads all before it, which for a huge file takes longer than a start may.
  if (last) yield { records: [] };
  for (let isMissed = false; !signal.aborted;) {
    const found = await findSettled(config.path, last, signal);
    if (!found) {
      if (!isMissed)
        warn(
          last
            ? `${config.path} is gone, and with it anything after byte ${last.position.offset}`
            : `${config.path} is not there yet; check config.path`,
        );
      isMissed = true;
      yield { records: [] };
      await sleep(clock, config.pollMs, signal);
      continue;
    }
    isMissed = false;
    try {
      last = yield* new Reading(found, last, config, context).batches();
    } finally {
      await found.file.close();
    }
  }
};

async function findSettled(
  path: string,
  last: Ending | undefined,
  signal: AbortSignal,
): Promise<Found | undefined> {
  for (let isRepeat = false; ; isRepeat = true) {
    let found: Found | undefined;
    try {
      found = await find(path, last?.position, last?.fate, signal);
    } catch (error) {
      if (error instanceof Moved) continue;
      throw error;
    }
    const isDoubtful = found ? found.relation === 'other' || found.loss : last;
    if (isRepeat || !isDoubtful) return found;
    await found?.file.close();
    await untilStill(path, signal);
  }
}

async function untilStill(path: string, signal: AbortSignal): Promise<void> {
  let size = (await entryAt(path))?.size;
  for (let pauses = 0; pauses < PAUSES_MAX && !signal.aborted; pauses++) {
    await sleep(clock, PAUSE_MS, signal);
    const before = size;
    size = (await entryAt(path))?.size;
    if (size && size === before) return;
  }
}
