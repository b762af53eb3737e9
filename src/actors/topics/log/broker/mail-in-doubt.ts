import { groupBy } from '../../../../lib/collections.js';
import { defineFormat } from '../../../../storage/ports/format.js';
import type { StateEntry } from '../../../../storage/ports/index.js';
import type { ActorContext } from '../../../runtime/actor.js';
import type { DurableMessage, SenderSequence } from '../../../runtime/mail.js';
import type { NotedEvent } from '../batch.js';
import { DigestTable } from '../dedup/digest-table.js';
import { SEARCH_OFFSETS_MAX } from '../dedup/window.js';
import type { PartitionLog } from '../partition-log.js';

// A broker stores a letter's events before the turn's commit stores its stamp, so a crash between
// the two brings the letter again, however much later. The state therefore says beforehand where the
// events will be, and the commit with the stamp takes that note away.

interface Doubt {
  /** The sender's last letter that may have been written. */
  readonly sequence: number;
  /** The end of the log before each attempt. */
  readonly offsets: readonly number[];
}

const doubtFormat = defineFormat<Doubt>('letters in doubt', 1);
const keyOf = ({ sender }: Pick<SenderSequence, 'sender'>) => `in-doubt/${sender}`;

type Log = Pick<PartitionLog, 'extent' | 'reader'>;

export function isInDoubt({ state }: ActorContext, stamp: SenderSequence): boolean {
  return stamp.sequence <= (state.get(keyOf(stamp), doubtFormat)?.sequence ?? -Infinity);
}

/** Those of the letters' events that an earlier attempt has written. */
export async function findWritten(
  { state }: ActorContext,
  log: Log,
  letters: readonly DurableMessage<readonly NotedEvent[]>[],
): Promise<DigestTable> {
  const wanted = new DigestTable();
  for (const { body } of letters) for (const { digest } of body) wanted.set(...digest, 0);
  const starts = letters.flatMap((letter) => state.get(keyOf(letter), doubtFormat)?.offsets ?? []);
  const written = new DigestTable();
  let offset = 0;
  for (const start of starts.sort((a, b) => a - b)) {
    const end = Math.min(log.extent.endOffset, start + wanted.size + SEARCH_OFFSETS_MAX);
    offset = Math.max(offset, start, log.extent.firstOffset);
    while (offset < end && written.size < wanted.size) {
      const { events, nextOffset } = await log.reader.scan(offset, Infinity);
      for (const event of events)
        if (wanted.get(event.digest) !== undefined) written.set(...event.digest, event.offset);
      offset = Math.max(nextOffset, log.extent.firstOffset);
    }
  }
  return written;
}

/** Call it last before the letters are accepted. */
export async function noteAttempt(
  { state, storage, fence }: ActorContext,
  { extent }: Log,
  letters: readonly SenderSequence[],
): Promise<void> {
  const notes = Array.from(
    groupBy(letters, ({ sender }) => sender),
    ([sender, own]) => {
      const key = keyOf({ sender });
      const earlier = state.get(key, doubtFormat);
      const accepted = own.at(-1)?.sequence ?? 0;
      const sequence = Math.max(accepted, earlier?.sequence ?? 0);
      const offsets = [...new Set([...(earlier?.offsets ?? []), extent.endOffset])];
      return { key, doubt: { sequence, offsets }, isLast: accepted === sequence };
    },
  );
  const puts = notes.map(({ key, doubt }): StateEntry => [key, doubtFormat.encode(doubt)]);
  await storage.state.write(fence, { puts, deletes: [] });
  for (const { key, doubt, isLast } of notes) {
    state.set(key, doubtFormat, doubt);
    if (isLast) state.delete(key);
  }
}
