import { checkHeld } from '../ports/fencing.js';
import type { EventLog } from '../ports/index.js';
import { extentOf, matchesQuery } from '../ports/log-bounds.js';
import { EMPTY_LOG } from './chain.js';
import type { Chains } from './chains.js';
import { firstSequenceOf, type LogHead } from './commit.js';

export function jetStreamEventLog(chains: Chains): EventLog {
  return {
    async claim(fence) {
      // The log shares its chain with the state, whose claim has usually just been written.
      const { head } = await chains.claim(
        fence,
        { isLogGone: false },
        ({ isLogGone }) => !isLogGone,
      );
      return extentOf(head.log);
    },

    append: (fence, records, change) =>
      chains.write(fence, 'isLogGone', async (chain, { search }) => {
        if (change && chain.head.isStateGone) checkHeld(fence, undefined);
        search.note(await chain.write(fence, { records, change }));
      }),

    read: (actor, offset, maxBytes) =>
      chains.readLog(actor, (search, log, lastSequence) =>
        search.read(log, lastSequence, offset, maxBytes),
      ),

    seek: (actor, query) =>
      chains.readLog(actor, async (search, log, lastSequence) => {
        const found = await search.find(log, lastSequence, (one) => matchesQuery(query, log, one));
        return found?.record.firstOffset ?? log.endOffset;
      }),

    trim: (fence, beforeOffset) =>
      chains.write(fence, 'isLogGone', async (chain, { search, location }) => {
        const before = chain.head.log;
        const kept =
          beforeOffset < before.endOffset
            ? await search.find(before, chain.sequence, ({ endOffset }) => endOffset > beforeOffset)
            : undefined;
        // Anything but the record at that offset means that the read went wrong: keep everything.
        const isFound =
          beforeOffset >= before.endOffset || (kept && kept.record.firstOffset <= beforeOffset);
        const log: LogHead = isFound
          ? {
              ...before,
              firstOffset: kept?.record.firstOffset ?? before.endOffset,
              firstByte: kept?.record.firstByte ?? before.endByte,
              oldestMs: kept?.record.timeMs ?? Infinity,
              fromSequence: kept ? firstSequenceOf(kept.commit) : chain.sequence + 1,
            }
          : before;
        // The commits that go also carry changes of the state, hence the snapshot.
        await chain.write(fence, { head: { log }, asSnapshot: true });
        await location.stream.purge(`${location.subject}.*.log`, isFound ? log.fromSequence : 0);
        return extentOf(log);
      }),

    destroy: (fence) =>
      chains.write(fence, 'isLogGone', async (chain, { location }) => {
        const log = { ...EMPTY_LOG, fromSequence: chain.sequence + 1 };
        const { sequence } = await chain.write(fence, {
          head: { log, isLogGone: true },
          asSnapshot: true,
        });
        await location.stream.purge(`${location.subject}.*.log`, sequence);
      }),
  };
}
