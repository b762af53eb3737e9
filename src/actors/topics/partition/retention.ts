import { toSteadyMs } from '../../../lib/clock.js';
import { isDeadLetterTopic } from '../../../model/names.js';
import { ageLimitMs, DEFAULT_RETENTION_MS, type Topic } from '../../../model/topic.js';
import { defineFormat } from '../../../storage/ports/format.js';
import type { ActorContext } from '../../runtime/actor.js';
import type { ActorClock } from '../../runtime/actor-clock.js';
import type { PartitionLog } from '../log/partition-log.js';
import type { DeadLetterStore } from './dead-letter-store.js';
import type { Dispatcher } from './dispatcher.js';
import type { Dispatchers } from './dispatchers.js';

/** Each trim is a write of its own, so trims are at least this far apart. */
const INTERVAL_MS = 1000;
/** A log that is this many times its size limit is trimmed without waiting. */
const OVERSHOOT_MAX = 1.25;

/** Since when retention has been waiting for unsettled events before an offset. */
const waitFormat = defineFormat<{ offset: number; sinceMs: number }>("retention's wait", 1);
const WAIT_KEY = 'retention-wait';

interface RetentionOptions {
  readonly context: ActorContext;
  readonly log: PartitionLog;
  readonly deadLetters: DeadLetterStore;
  readonly dispatchers: Dispatchers;
  readonly actorClock: ActorClock;
  readonly graceMs: number;
}

/**
 * Trims a partition. The default retention takes old events, but stops at the first that a
 * subscription has not settled, and at the first unresolved dead letter. A limit that an operator
 * set takes those too, and logs the loss. It waits only for an event that was delivered and is
 * unsettled, and dead-letters that after the grace period.
 */
export class Retention {
  readonly #options: RetentionOptions;
  #nextTrimAtMs = 0;
  #isWaiting = false;
  /** The log's first offset when the cursors were last told of it. */
  #firstOffset = 0;
  /** Cursors or dead letters held the default retention back, and nothing has happened to them since. */
  #isHeld = false;

  constructor(options: RetentionOptions) {
    this.#options = options;
  }

  /** On the steady clock. */
  dueAtMs(topic: Topic): number {
    const { bytes, oldestMs } = this.#options.log.extent;
    const maxBytes = topic.retentionBytes ?? Infinity;
    if (bytes > OVERSHOOT_MAX * maxBytes && !this.#isWaiting) return 0;
    const keepMs =
      topic.retentionMs === 'default' && !this.#isHeld ? DEFAULT_RETENTION_MS : ageLimitMs(topic);
    const tooOldAtMs = toSteadyMs(this.#options.context.clock, oldestMs + keepMs + 1);
    return Math.max(bytes > maxBytes ? 0 : tooOldAtMs, this.#nextTrimAtMs);
  }

  /** Call it when a cursor may have moved, or dead letters have been resolved. */
  reconsider(): void {
    this.#isHeld = false;
  }

  /**
   * Must see every confirmed subscription, and only committed cursors: a trim is not undone if the
   * turn fails.
   */
  async apply(topic: Topic): Promise<void> {
    const { context, log, deadLetters, dispatchers } = this.#options;
    const nowMs = context.clock.wallMs();
    const overLimit = await this.#endOfExcess(topic, nowMs);
    const old =
      topic.retentionMs === 'default' ? await log.locate(nowMs - DEFAULT_RETENTION_MS) : 0;
    const query = { fromOffset: 0, endOffset: Math.max(overLimit, old), max: Infinity };
    const page = isDeadLetterTopic(topic.name)
      ? await deadLetters.browse(query)
      : { deadLetters: [], nextOffset: Infinity };
    for (const dispatcher of dispatchers.values()) dispatcher.catchUp();
    const settledBefore = this.#lowest(({ state }) => state.settledBefore);
    const neededFrom = Math.min(settledBefore, page.deadLetters[0]?.offset ?? Infinity);
    const sentFrom = this.#lowest(({ state }) => state.firstSent);
    const cut = Math.max(Math.min(overLimit, sentFrom), Math.min(old, neededFrom));

    const before = log.extent.firstOffset;
    // No further than the dead letters have been read, so that each one that goes is reported.
    const end = Math.min(cut, page.nextOffset, this.#checkpointBefore(cut));
    if (end > before) await log.trim(end);
    const { firstOffset } = log.extent;
    const isUnderWay =
      firstOffset < cut && (firstOffset > before || end < Math.min(cut, page.nextOffset));
    this.#nextTrimAtMs = isUnderWay ? 0 : context.clock.now() + INTERVAL_MS;
    this.#isHeld = !isUnderWay && firstOffset === before && neededFrom < old;
    const lost = page.deadLetters.filter(({ offset }) => offset < firstOffset);
    this.#loseDeadLetters(topic, lost.length);

    this.#isWaiting = sentFrom < overLimit;
    if (this.#isWaiting) this.#waitForSent(sentFrom, overLimit);
    else context.state.delete(WAIT_KEY);
  }

  /** A shared log may lose events at any time, and not only when `apply` trims it. */
  noteLosses(): void {
    const { log, dispatchers } = this.#options;
    if (log.extent.firstOffset === this.#firstOffset) return;
    this.#firstOffset = log.extent.firstOffset;
    for (const dispatcher of dispatchers.values()) this.loseBefore(this.#firstOffset, dispatcher);
  }

  /** Counts and logs the events before an offset that a subscription will now never get. */
  loseBefore(offset: number, dispatcher: Dispatcher): void {
    const { state, subscription, topic } = dispatcher;
    dispatcher.catchUp();
    const count = state.loseUnsentBefore(offset);
    if (state.cursor.read.isTouched || state.needsTending)
      this.#options.dispatchers.wake(dispatcher);
    if (count === 0) return;
    const { logger, tenant, fence } = this.#options.context;
    logger.error(
      { tenant, topic, actor: fence.actor, subscriptionId: subscription.id, count },
      'a retention limit removed events that a subscription had not read',
    );
  }

  #loseDeadLetters({ tenant, name: topic }: Topic, count: number): void {
    if (count === 0) return;
    const { logger, meter } = this.#options.context;
    meter.count('retention_lost_events', { tenant, topic }, count);
    logger.error({ tenant, topic, count }, 'a retention limit removed unresolved dead letters');
  }

  #waitForSent(sentFrom: number, overLimit: number): void {
    const { context, dispatchers, actorClock, graceMs } = this.#options;
    const nowMs = actorClock.now();
    const pinning = [...dispatchers.values()].filter(({ state }) => state.firstSent < overLimit);
    // Skipping ahead keeps a slow consumer from holding the log back for ever.
    for (const dispatcher of pinning) this.loseBefore(overLimit, dispatcher);
    const wait = context.state.get(WAIT_KEY, waitFormat);
    if (!wait || wait.offset <= sentFrom) {
      context.state.set(WAIT_KEY, waitFormat, { offset: overLimit, sinceMs: nowMs });
      actorClock.store();
    } else if (nowMs - wait.sinceMs >= graceMs) {
      for (const dispatcher of pinning) {
        dispatcher.state.deadLetterSentBefore(wait.offset);
        dispatchers.wake(dispatcher);
      }
    }
  }

  /** The offset before which events are past a limit that an operator set. */
  async #endOfExcess(topic: Topic, nowMs: number): Promise<number> {
    const { log } = this.#options;
    const { retentionBytes } = topic;
    const maxAgeMs = ageLimitMs(topic);
    const byAge = maxAgeMs === Infinity ? 0 : await log.locate(nowMs - maxAgeMs);
    const isTooLarge = retentionBytes !== null && log.extent.bytes > retentionBytes;
    return Math.max(byAge, isTooLarge ? await log.locateLastBytes(retentionBytes) : 0);
  }

  /**
   * After a crash, a cursor would count as lost the events that it had only read past. This has
   * such cursors stored, and returns how far the log may be trimmed until then.
   */
  #checkpointBefore(offset: number): number {
    return this.#lowest((dispatcher) => {
      const { state } = dispatcher;
      if (state.storedPosition >= offset || !state.checkpoint()) return Infinity;
      this.#options.dispatchers.wake(dispatcher);
      return state.storedPosition;
    });
  }

  /** Infinity if there is no subscription. */
  #lowest(offsetOf: (dispatcher: Dispatcher) => number): number {
    let offset = Infinity;
    for (const dispatcher of this.#options.dispatchers.values())
      offset = Math.min(offset, offsetOf(dispatcher));
    return offset;
  }
}
