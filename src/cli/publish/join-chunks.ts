import type { Readable } from 'node:stream';
import { settlesWithin } from '../../lib/async.js';
import { systemClock as clock } from '../../lib/clock.js';

/** How long a chunk may wait for others. It may hold the end of an event. */
const HOLD_MS = 100;

/** A stream's chunks, joined until they have `wantedBytes()` or the first has waited too long. */
export async function* joinChunks(
  stream: Readable,
  wantedBytes: () => number,
): AsyncGenerator<Buffer> {
  const chunks: AsyncIterator<Buffer> = stream[Symbol.asyncIterator]();
  const held: Buffer[] = [];
  let heldBytes = 0;
  let dueMs = 0;
  const release = () => {
    heldBytes = 0;
    return Buffer.concat(held.splice(0));
  };
  try {
    for (;;) {
      const next = chunks.next();
      if (heldBytes > 0 && !(await settlesWithin(clock, dueMs - clock.now(), next)))
        yield release();
      const step = await next;
      if (step.done) break;
      if (heldBytes === 0) dueMs = clock.now() + HOLD_MS;
      held.push(step.value);
      heldBytes += step.value.length;
      if (heldBytes >= wantedBytes() || clock.now() >= dueMs) yield release();
    }
    yield release();
  } catch (error) {
    yield release();
    throw error;
  } finally {
    // An open pipe would keep the process from ending. A file that has ended may be read again.
    if (!stream.readableEnded) stream.destroy();
  }
}
