import { settlesWithin } from '../../../lib/async.js';
import type { MeshEvent } from '../../../model/event/index.js';
import type { Topic } from '../../../model/topic.js';
import { defineFormat } from '../../../storage/ports/format.js';
import type { ActorContext } from '../../runtime/actor.js';
import { type NumberedBatch, type Refusal, sendBatch } from './batch-sender.js';
import { type DelayedEvents, eventsOf } from './delayed-events.js';
import { type DueEntry, type DueIndex, dueMsOfKey, keyAfter } from './due-index.js';
import type { Firing, Schedules } from './schedules.js';

/** An event that a broker has refused is tried again after this long, in case its limits change. */
const REFUSED_RETRY_MS = 10 * 60_000;
/** How long a cancellation waits for a firing of its schedule to reach the topic. */
const ARRIVAL_WAIT_MS = 500;
const BATCH_KEY = 'batch';
const SEQUENCE_KEY = 'sequence';

/** The delayed events stay in their index until the batch has arrived, so they are written once. */
interface StoredBatch extends Omit<NumberedBatch, 'events'> {
  /** It has the delayed events up to this key. */
  readonly lastKey: string | null;
  readonly firings: readonly Firing[];
}

interface OpenBatch {
  stored: StoredBatch;
  readonly events: readonly MeshEvent[];
  readonly firstDueMs: number;
  /** Of its events, those that have been refused and wait again. */
  putOff: number;
  sending?: Promise<void>;
  /** The outcome of sending it, until the next turn takes that up. */
  refusals?: Refusal[];
}

const batchFormat = defineFormat<StoredBatch>('a batch of due events', 1);
const sequenceFormat = defineFormat<number>("the next due event's sequence", 1);

function open(stored: StoredBatch, delayed: readonly DueEntry[]): OpenBatch {
  const all = [
    ...delayed.flatMap((own) => eventsOf(own).map((event) => ({ dueMs: own.dueMs, event }))),
    ...stored.firings,
  ];
  if (stored.firings.length > 0) all.sort((a, b) => a.dueMs - b.dueMs);
  return {
    stored,
    events: all.map(({ event }) => event),
    firstDueMs: all[0]?.dueMs ?? 0,
    putOff: 0,
  };
}

/** What is left in the index is due no earlier than this, once these have been taken. */
async function restDueMs(index: DueIndex, taken: readonly DueEntry[]): Promise<number> {
  const last = taken.at(-1);
  return last ? index.dueMsAfter(last) : Infinity;
}

/**
 * Moves what is due into the topic, one batch at a time and exactly once. A turn decides what a
 * batch has and commits that. Only then is it sent, by this owner or by any later one.
 */
export class Firer {
  readonly #context: ActorContext;
  readonly #delayed: DelayedEvents;
  readonly #schedules: Schedules;
  readonly #ending = new AbortController();
  #batch: OpenBatch | undefined;

  constructor(context: ActorContext, delayed: DelayedEvents, schedules: Schedules) {
    this.#context = context;
    this.#delayed = delayed;
    this.#schedules = schedules;
  }

  /** When the first event of the open batch was due, or Infinity if there is no such batch. */
  get openSinceMs(): number {
    return this.#batch?.firstDueMs ?? Infinity;
  }

  /** A new event must sort after those of the open batch, even if the clock has been set back. */
  floorMs(nowMs: number): number {
    const lastKey = this.#batch?.stored.lastKey;
    return lastKey ? Math.max(nowMs, dueMsOfKey(lastKey)) : nowMs;
  }

  /** Reads the batch that an earlier activation left open. */
  async recover(): Promise<void> {
    const stored = this.#context.state.get(BATCH_KEY, batchFormat);
    if (!stored) return;
    const delayed: DueEntry[] = [];
    for (let from = ''; stored.lastKey !== null;) {
      const page = await this.#delayed.index.scan({ from, before: keyAfter(stored.lastKey) });
      const last = page.at(-1);
      if (!last) break;
      delayed.push(...page);
      from = keyAfter(last.key);
    }
    this.#batch = open(stored, delayed);
  }

  /** Opens the next batch, if anything is due and none is open. */
  async take(topic: Topic, nowMs: number): Promise<void> {
    if (this.#batch) return;
    const { state, meter } = this.#context;
    const { index } = this.#delayed;
    // Neither kind may overtake what the other has to leave for a later batch.
    const dueEvents = await index.due(nowMs);
    const due = await this.#schedules.due(Math.min(nowMs, await restDueMs(index, dueEvents)));
    const untilMs = await restDueMs(this.#schedules.index, due);
    const delayed = dueEvents.filter(({ dueMs }) => dueMs <= untilMs);
    const firings = await this.#schedules.fire(due, nowMs);
    if (firings.length < due.length)
      meter.count('skipped_firings', labelsOf(topic), due.length - firings.length);
    if (delayed.length + firings.length === 0) return;

    const sequence = state.get(SEQUENCE_KEY, sequenceFormat) ?? 1;
    const stored = { sequence, refused: {}, lastKey: delayed.at(-1)?.key ?? null, firings };
    this.#batch = open(stored, delayed);
    state.set(SEQUENCE_KEY, sequenceFormat, sequence + this.#batch.events.length);
    state.set(BATCH_KEY, batchFormat, stored);
  }

  /** Call it after each commit. It sends outside the turns, so that publishes do not wait for it. */
  send(topic: Topic): void {
    const batch = this.#batch;
    if (!batch || batch.sending) return;
    const { signal } = this.#ending;
    const numbered = { ...batch.stored, events: batch.events };
    batch.sending = sendBatch(this.#context, topic, numbered, signal).then((refusals) => {
      if (signal.aborted) return;
      batch.refusals = refusals;
      this.#context.poke();
    });
  }

  /** Takes up the outcome of the open batch, if it has one. */
  async settle(topic: Topic, nowMs: number): Promise<void> {
    const batch = this.#batch;
    if (!batch?.refusals) return;
    if (batch.refusals.length > 0) {
      this.#putOff(topic, batch, batch.refusals, nowMs);
      return;
    }
    const { state, meter } = this.#context;
    const { lastKey, firings } = batch.stored;
    if (lastKey !== null) {
      this.#delayed.index.removeThrough(lastKey, batch.events.length - firings.length);
      await this.#delayed.index.findNextMs();
    }
    state.delete(BATCH_KEY);
    this.#batch = undefined;
    meter.count('fired_events', labelsOf(topic), batch.events.length - batch.putOff);
    meter.time('firing_lag', { tenant: topic.tenant }, nowMs - batch.firstDueMs);
  }

  /** Waits a little, if a firing of this schedule is on its way. */
  async arrivalOf(name: string): Promise<void> {
    const { stored, sending } = this.#batch ?? {};
    if (sending && stored?.firings.some((firing) => firing.name === name))
      await settlesWithin(this.#context.clock, ARRIVAL_WAIT_MS, sending);
  }

  stop(): void {
    this.#ending.abort();
  }

  /** The refused events wait again, and the rest of the batch is sent once that is committed. */
  #putOff(topic: Topic, batch: OpenBatch, refusals: readonly Refusal[], nowMs: number): void {
    const { state, meter, logger } = this.#context;
    const events = refusals.flatMap(({ index }) => batch.events[index] ?? []);
    this.#delayed.add(events, this.floorMs(nowMs) + REFUSED_RETRY_MS);
    const refused = { ...batch.stored.refused };
    if (Object.keys(refused).length === 0) {
      logger.error(
        { ...labelsOf(topic), cause: refusals[0]?.error.message },
        'the broker refuses due events; they are tried again in 10 minutes',
      );
    }
    for (const { partition, index } of refusals) refused[partition] = index;
    batch.stored = { ...batch.stored, refused };
    batch.putOff += events.length;
    batch.sending = batch.refusals = undefined;
    state.set(BATCH_KEY, batchFormat, batch.stored);
    meter.count('refused_firings', labelsOf(topic), events.length);
  }
}

const labelsOf = ({ tenant, name }: Topic) => ({ tenant, topic: name });
