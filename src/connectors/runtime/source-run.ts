import { Condition, unlessAborted } from '../../model/async.js';
import { sleep, systemClock as clock } from '../../model/clock.js';
import { rejectsTopicOf } from '../../model/connector.js';
import type { Config } from '../configure.js';
import type { Refusal, Source, SourceBatch } from '../sdk/plugin.js';
import type { Offsets } from './offsets.js';
import { publishBatch } from './publish-batch.js';
import type { Run } from './run.js';

/**
 * How far a source may be ahead of its stored position. A restart publishes these again, so they
 * must be well within what a partition remembers of retries.
 */
const AHEAD_MAX = { records: 8000, bytes: 8 * 1024 * 1024 };

export interface SourceRun extends Run {
  readonly offsets: Offsets;
  readonly onLag: (lag: number) => void;
}

export async function runSource(run: SourceRun, source: Source<Config>, config: Config) {
  const { definition, ending, lease, log, warn, watch } = run;
  await lease.held(ending);
  const position = await run.offsets.position(ending);
  const reading = new AbortController();
  const context = { id: definition.id, signal: reading.signal, log, warn, position };
  const batches = source(config, context)[Symbol.asyncIterator]();
  const pipeline = new Pipeline(run);
  try {
    for (let isFirst = true; !ending.aborted; isFirst = false) {
      // After the first, a long wait may only mean that there is nothing to read.
      const asked = isFirst ? watch("the source's start", batches.next()) : batches.next();
      const next = await unlessAborted(asked, ending);
      if (!next) break;
      if (isFirst) run.onRunning();
      if (next.done) await sleep(clock, Infinity, ending);
      else await pipeline.add(next.value);
    }
  } catch (error) {
    run.fail(error);
  }
  await pipeline.drain();
  reading.abort();
  await watch("the source's end", batches.return?.());
}

/** Publishes batches without waiting for each, and confirms them in their order. */
class Pipeline {
  readonly #run: SourceRun;
  readonly #changed = new Condition(clock);
  readonly #ahead = { records: 0, bytes: 0 };
  /** Stays rejected after a failure, so that no later position is ever stored. */
  #confirmed: Promise<unknown> = Promise.resolve();
  #stored: Promise<unknown> = Promise.resolve();

  constructor(run: SourceRun) {
    this.#run = run;
  }

  /** Resolves once there is room for another. */
  async add(batch: SourceBatch): Promise<void> {
    const { ending, fail, lease } = this.#run;
    await lease.held(ending);
    const { bytes, refusals } = publishBatch(this.#run, batch);
    refusals.catch(fail);
    // An empty batch counts too, or a source of nothing else would never be held back.
    const records = Math.max(1, batch.records.length);
    this.#count(records, bytes);
    const confirmed = this.#confirmed.then(async () => this.#confirm(batch, await refusals));
    this.#confirmed = confirmed;
    const stored = confirmed
      .then(({ storing }) => storing)
      .then(() => this.#count(-records, -bytes), fail);
    this.#stored = this.#stored.then(() => stored);

    const ahead = this.#ahead;
    while (
      !ending.aborted &&
      (ahead.records >= AHEAD_MAX.records || ahead.bytes >= AHEAD_MAX.bytes)
    )
      await this.#changed.wait(Infinity, ending);
  }

  async drain(): Promise<void> {
    await this.#stored;
  }

  async #confirm(batch: SourceBatch, refusals: readonly Refusal[]) {
    const { counts, definition, offsets, fail } = this.#run;
    const storing = offsets.advance(batch.position).catch(fail);
    counts.sourcePublished += batch.records.length - refusals.length;
    counts.refused += refusals.length;
    if (batch.lag !== undefined) this.#run.onLag(batch.lag);
    const [first] = refusals;
    if (first) {
      const fate = batch.tellsSender
        ? 'refused'
        : `set aside in ${rejectsTopicOf(definition.topic)}`;
      this.#run.warn(`record ${batch.records[first.index]?.id ?? ''} was ${fate}: ${first.reason}`);
    }
    if (batch.confirm) await this.#run.watch("the source's confirm", batch.confirm(refusals));
    if (batch.records.length > 0) this.#run.onProgress();
    return { storing };
  }

  #count(records: number, bytes: number): void {
    this.#ahead.records += records;
    this.#ahead.bytes += bytes;
    this.#changed.notify();
  }
}
