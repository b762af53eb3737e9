import { groupBy } from '../../../../lib/collections.js';
import { defineFormat } from '../../../../storage/ports/format.js';
import type { StateEntry } from '../../../../storage/ports/index.js';
import type { ActorContext } from '../../../runtime/actor.js';
import type { DurableMessage, SenderSequence } from '../../../runtime/mail.js';
import type { NotedEvent } from '../batch.js';
import { DigestTable } from '../dedup/digest-table.js';
import { SEARCH_OFFSETS_MAX } from '../dedup/window.js';
import { type ReadableLog, readAfter } from '../read-after.js';

// A broker stores a message's events before the turn's commit notes the sender's sequence, so
// after a crash between the two the message comes again, however much later. The state therefore
// says beforehand where the events will be, and the commit that accepts the message removes that.

interface WriteAttempts {
  /** The sender's last message that may have been written. */
  readonly sequence: number;
  /** The end of the log before each attempt. */
  readonly offsets: readonly number[];
}

const attemptsFormat = defineFormat<WriteAttempts>('messages in doubt', 1);
const keyOf = ({ sender }: Pick<SenderSequence, 'sender'>) => `in-doubt/${sender}`;

export function isInDoubt({ state }: ActorContext, message: SenderSequence): boolean {
  return message.sequence <= (state.get(keyOf(message), attemptsFormat)?.sequence ?? -Infinity);
}

/** Those of the messages' events that an earlier attempt has written. */
export async function findWritten(
  { state }: ActorContext,
  log: ReadableLog,
  messages: readonly DurableMessage<readonly NotedEvent[]>[],
): Promise<DigestTable> {
  const wanted = new DigestTable();
  for (const { body } of messages) for (const { digest } of body) wanted.set(...digest, 0);
  const starts = messages.flatMap(
    (message) => state.get(keyOf(message), attemptsFormat)?.offsets ?? [],
  );
  const written = new DigestTable();
  for await (const events of readAfter(log, starts, wanted.size + SEARCH_OFFSETS_MAX)) {
    for (const event of events)
      if (wanted.get(event.digest) !== undefined) written.set(...event.digest, event.offset);
    if (written.size === wanted.size) break;
  }
  return written;
}

/** Call it last before the messages are accepted. */
export async function noteAttempt(
  context: ActorContext,
  { extent }: ReadableLog,
  messages: readonly SenderSequence[],
): Promise<void> {
  const { state } = context;
  const notes = Array.from(
    groupBy(messages, ({ sender }) => sender),
    ([sender, own]) => {
      const key = keyOf({ sender });
      const earlier = state.get(key, attemptsFormat);
      const accepted = own.at(-1)?.sequence ?? 0;
      const sequence = Math.max(accepted, earlier?.sequence ?? 0);
      const offsets = [...new Set([...(earlier?.offsets ?? []), extent.endOffset])];
      return { key, attempts: { sequence, offsets }, isLast: accepted === sequence };
    },
  );
  const puts = notes.map(({ key, attempts }): StateEntry => [key, attemptsFormat.encode(attempts)]);
  await context.writeAhead(puts);
  for (const { key, attempts, isLast } of notes) {
    state.set(key, attemptsFormat, attempts);
    if (isLast) state.delete(key);
  }
}
