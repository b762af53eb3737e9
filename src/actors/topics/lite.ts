import { ageLimitMs } from '../../model/topic.js';
import { defineFormat } from '../../storage/ports/format.js';
import type { Actor, ActorContext } from '../runtime/actor.js';
import { Waiters } from '../runtime/waiters.js';
import { ActorLog } from './log/actor-log.js';
import { PublishChains } from './partition/publish-chains.js';
import type { LiteProtocol } from './protocol.js';
import type { TopicsSetup } from './setup.js';

const positionFormat = defineFormat<number>("a lite topic's position", 1);
const POSITION_KEY = 'position';
/** Trimming takes all that is due within this of each other in one write. */
const TRIM_SLACK_MS = 1000;

/**
 * A lite topic: one log and one position, with no definition, acks or retries. While it is idle it
 * costs a few rows on disk, and once it is drained, nothing.
 */
export async function startLite(
  context: ActorContext,
  setup: TopicsSetup,
): Promise<Actor<LiteProtocol>> {
  const { tenant, id, clock, state, logger, fence } = context;
  const [log] = await Promise.all([ActorLog.claim(context, setup), setup.catalog.fresh()]);
  const chains = new PublishChains(clock);
  const watchers = new Waiters(context);
  let position = state.get(POSITION_KEY, positionFormat) ?? 0;
  // The log is trimmed and removed in writes of its own, so a crash can leave the two at odds.
  if (position > log.extent.endOffset) moveTo(log.extent.endOffset);
  skipTrimmed();

  function moveTo(offset: number): void {
    position = offset;
    state.set(POSITION_KEY, positionFormat, offset);
  }

  function skipTrimmed(): void {
    const count = log.extent.firstOffset - position;
    if (count <= 0) return;
    logger.warn({ actor: fence.actor, count }, 'retention removed unread lite events');
    moveTo(log.extent.firstOffset);
  }

  function retentionMs(): number {
    const parent = setup.catalog.topic(tenant, id.slice(0, id.indexOf('*')));
    return ageLimitMs(parent ?? setup.topicDefaults);
  }

  /** Taken events stay for the retry window, since the log is where their digests are. */
  let firstRecordIsTaken = position > log.extent.firstOffset;
  function trimAtMs(): number {
    const keepMs = Math.min(
      retentionMs(),
      firstRecordIsTaken ? setup.limits.retryWindowMs : Infinity,
    );
    return log.extent.oldestMs + keepMs + TRIM_SLACK_MS;
  }

  async function trim(nowMs: number): Promise<void> {
    const before = log.extent.firstOffset;
    const taken = Math.min(position, await log.locate(nowMs - setup.limits.retryWindowMs));
    await log.trim(Math.max(taken, await log.locate(nowMs - retentionMs())));
    const { firstOffset } = log.extent;
    firstRecordIsTaken = firstOffset > before && position > firstOffset;
    skipTrimmed();
  }

  return {
    handlers: {
      async append({ batches, keepRepeats, chain }) {
        await log.prepareToAppend();
        if (chain) chains.follow(chain);
        return log.append(batches, keepRepeats);
      },
      async take(max) {
        if (position >= log.extent.endOffset) return [];
        const { events, nextOffset } = await log.reader.scan(position, max);
        moveTo(nextOffset);
        firstRecordIsTaken = true;
        return events
          .filter(({ expiresAtMs }) => expiresAtMs >= clock.now())
          .map(({ json }) => json);
      },
      watch: (waitMs) =>
        watchers.park(
          waitMs,
          () => position < log.extent.endOffset,
          () => null,
        ),
    },
    async beginTurn() {
      if (clock.now() >= trimAtMs()) await trim(clock.now());
    },
    endTurn() {
      const commit = log.seal();
      return { commit, nextTurnAtMs: watchers.serve(), wakeAtMs: trimAtMs() };
    },
    async beforePassivation() {
      if (log.extent.bytes > 0) return;
      await log.destroy();
      state.clear();
    },
    dispose: () => log.dispose(),
  };
}
