import type { Readable } from 'node:stream';
import { settlesWithin } from '../../model/async.js';
import { systemClock } from '../../model/clock.js';

/** A stream that gives nothing for this long may be waiting for its reader to act. */
const QUIET_MS = 20;

/** A stream's chunks, joined until they have `wantedBytes()` or the stream falls quiet. */
export async function* joinChunks(
  stream: Readable,
  wantedBytes: () => number,
): AsyncGenerator<Buffer> {
  const chunks: AsyncIterator<Buffer> = stream[Symbol.asyncIterator]();
  const held: Buffer[] = [];
  let heldBytes = 0;
  const release = () => {
    heldBytes = 0;
    return Buffer.concat(held.splice(0));
  };
  try {
    for (;;) {
      const next = chunks.next();
      if (heldBytes > 0 && !(await settlesWithin(systemClock, QUIET_MS, next))) yield release();
      const step = await next;
      if (step.done) break;
      held.push(step.value);
      heldBytes += step.value.length;
      if (heldBytes >= wantedBytes()) yield release();
    }
    if (heldBytes > 0) yield release();
  } finally {
    // An open pipe would keep the process from ending. A file that has ended may be read again.
    if (!stream.readableEnded) stream.destroy();
  }
}
