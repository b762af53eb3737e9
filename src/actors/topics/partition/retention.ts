import type { TopicSettings } from '../../../model/topic.js';
import { defineFormat } from '../../../storage/ports/format.js';
import type { ActorContext } from '../../runtime/actor.js';
import type { Cursor } from '../cursor/cursor.js';
import type { PartitionLog } from '../log/partition-log.js';
import type { Dispatcher } from './dispatcher.js';

/** Each trim is a write of its own, so a little is allowed to gather. */
const INTERVAL_MS = 1000;
/** A log that is this many times its size limit is trimmed without waiting. */
const OVERSHOOT_MAX = 1.25;

/** Since when retention has been waiting for unsettled events before an offset. */
const waitFormat = defineFormat<{ offset: number; sinceMs: number }>("retention's wait", 1);
const WAIT_KEY = 'retention-wait';

/**
 * Trims a partition by age and size. It may take events that a subscription never got, but not one
 * that was delivered and is unsettled: it waits for that, and at last has it dead-lettered.
 */
export class Retention {
  readonly #context: ActorContext;
  readonly #log: PartitionLog;
  readonly #graceMs: number;
  #restUntilMs = 0;
  #isWaiting = false;

  constructor(context: ActorContext, log: PartitionLog, graceMs: number) {
    this.#context = context;
    this.#log = log;
    this.#graceMs = graceMs;
  }

  dueAtMs({ retentionMs, retentionBytes }: TopicSettings): number {
    const { bytes, oldestMs } = this.#log.extent;
    const maxBytes = retentionBytes ?? Infinity;
    if (bytes > OVERSHOOT_MAX * maxBytes && !this.#isWaiting) return 0;
    const dueAtMs = bytes > maxBytes ? 0 : oldestMs + (retentionMs ?? Infinity) + 1;
    return Math.max(dueAtMs, this.#restUntilMs);
  }

  /** Must see only committed cursors: a trim is not undone if the turn fails. */
  async apply(settings: TopicSettings, dispatchers: readonly Dispatcher[]): Promise<void> {
    const { clock, state } = this.#context;
    const nowMs = clock.now();
    const cut = await this.#findCut(settings, nowMs);
    const pinning = dispatchers.filter(({ cursor }) => firstSent(cursor) < cut);
    const pin = Math.min(cut, ...pinning.map(({ cursor }) => firstSent(cursor)));

    const before = this.#log.extent.firstOffset;
    if (pin > before) await this.#log.trim(pin);
    const hasMore = this.#log.extent.firstOffset > before && this.#log.extent.firstOffset < pin;
    this.#restUntilMs = hasMore ? 0 : nowMs + INTERVAL_MS;
    this.#isWaiting = pinning.length > 0;
    if (!this.#isWaiting) {
      state.delete(WAIT_KEY);
      return;
    }

    // Skipping ahead keeps a slow consumer from holding the log back for ever.
    for (const dispatcher of pinning) this.loseBefore(cut, dispatcher);
    const wait = state.get(WAIT_KEY, waitFormat);
    if (!wait || wait.offset <= pin) {
      state.set(WAIT_KEY, waitFormat, { offset: cut, sinceMs: nowMs });
    } else if (nowMs - wait.sinceMs >= this.#graceMs) {
      for (const { cursor } of pinning) cursor.doomSentBefore(wait.offset, 'retention');
    }
  }

  /** Counts and logs the events before an offset that a subscription will now never get. */
  loseBefore(offset: number, { cursor, subscription }: Dispatcher): void {
    const count = cursor.loseUnsentBefore(offset);
    if (count === 0) return;
    this.#context.logger.warn(
      { actor: this.#context.fence.actor, subscriptionId: subscription.id, count },
      'retention removed events that a subscription had not read',
    );
  }

  async #findCut({ retentionMs, retentionBytes }: TopicSettings, nowMs: number): Promise<number> {
    const log = this.#log;
    const byAge = retentionMs === null ? 0 : await log.locate(nowMs - retentionMs);
    const isTooLarge = retentionBytes !== null && log.extent.bytes > retentionBytes;
    return Math.max(byAge, isTooLarge ? await log.seek({ lastBytes: retentionBytes }) : 0);
  }
}

function firstSent(cursor: Cursor): number {
  for (const { offset, sendings } of cursor.entries()) if (sendings > 0) return offset;
  return Infinity;
}
