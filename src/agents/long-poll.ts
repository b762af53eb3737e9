import { PARK_MS } from '../delivery/puller.js';
import { ignore, unlessAborted } from '../lib/async.js';
import { type Clock, sleep } from '../lib/clock.js';
import { isTransient } from '../model/errors.js';

const RETRY_MS = 100;

interface LongPoll<T> {
  /** Asked before each read. */
  readonly deadlineMs: () => number;
  /** It may wait this long for items, and gives null if there will be no more. */
  readonly read: (waitMs: number) => Promise<readonly T[] | null>;
  readonly onEnd?: () => void;
}

/** Reads until the deadline, and after a transient failure too. Returns false if the signal aborts first. */
export async function* longPoll<T>(
  clock: Clock,
  signal: AbortSignal,
  { deadlineMs, read, onEnd = ignore }: LongPoll<T>,
): AsyncGenerator<readonly T[], boolean> {
  try {
    for (;;) {
      const waitMs = Math.min(PARK_MS, deadlineMs() - clock.now());
      if (waitMs <= 0) return true;
      if (signal.aborted) return false;
      const reading = read(waitMs).catch(async (error: unknown) => {
        if (!isTransient(error)) throw error;
        await sleep(clock, Math.min(RETRY_MS, waitMs), signal);
        return [];
      });
      const items = await unlessAborted(reading, signal);
      if (items === undefined) return false;
      if (items === null) return true;
      if (items.length > 0) yield items;
    }
  } finally {
    onEnd();
  }
}
