import { type BatchFailure, DeadLetter, type Delivery, GiveBack } from '../../client/index.js';
import { sleep, systemClock as clock } from '../../model/clock.js';
import { clientPrefixOf } from '../../model/connector-client.js';
import { groupOf } from '../../model/connector.js';
import type { FilterExpression } from '../../model/filter/index.js';
import type { Config } from '../configure.js';
import { SinkEntry } from '../sdk/entry.js';
import { Busy, Refused } from '../sdk/errors.js';
import type { BatchSink, Refusal, SingleSink, Sink } from '../sdk/plugin.js';
import { answer } from './answer.js';
import type { Run } from './run.js';

const BATCH_SIZE = 1000;
/** Only a crash uses one, and a few crashes are no reason to give up on whole batches. */
const ATTEMPTS = 25;
const PAUSE_MS = { min: 100, max: 3_600_000 };
/** At a stop, a write that is under way gets this long before its signal aborts. */
const LAST_WRITE_MS = 5000;

export async function runSink(run: Run, start: Sink<Config>, config: Config): Promise<void> {
  const { definition, ending, log, warn, watch } = run;
  const open: Sink<Config> = (...given) => watch("the sink's start", start(...given));
  await run.lease.held(ending);
  const writing = new AbortController();
  ending.addEventListener('abort', () => setTimeout(() => writing.abort(), LAST_WRITE_MS).unref());
  const sink = await open(config, {
    ...{ id: definition.id, topic: definition.topic, signal: writing.signal, log, warn },
    answer: (entry, topic, result) => answer(run, entry, topic, result),
  });
  try {
    const consumer = await ('writeBatch' in sink ? consumeBatches(run, sink) : consume(run, sink));
    run.onRunning();
    await consumer.stopped;
  } catch (error) {
    run.fail(error);
  }
  writing.abort();
  await watch("the sink's end", sink.close?.());
}

function subscriptionOf({ definition, generation, ending }: Run) {
  const { id, topic, subscription } = definition;
  return {
    maxAttempts: ATTEMPTS,
    ...subscription,
    filters: (subscription?.filters ?? []) as FilterExpression[],
    topic,
    group: groupOf(definition),
    clientId: `${clientPrefixOf(id)}${generation}`,
    update: true,
    signal: ending,
  };
}

function consume(run: Run, sink: SingleSink) {
  const concurrency = run.definition.concurrency ?? sink.concurrency;
  const writeAll = async ([entry]: readonly SinkEntry[]) => {
    await sink.write(entry as SinkEntry);
    return [];
  };
  return run.client.consume({ ...subscriptionOf(run), concurrency }, async (_, delivery) => {
    const [failure] = await deliver(run, writeAll, [delivery]);
    if (failure) throw failure.error;
  });
}

function consumeBatches(run: Run, sink: BatchSink) {
  const { batchSize = BATCH_SIZE, lingerMs = sink.lingerMs } = run.definition;
  return run.client.consumeBatches(
    { ...subscriptionOf(run), batchSize, lingerMs, maxInFlight: 2 * batchSize },
    (deliveries) => deliver(run, (entries) => sink.writeBatch(entries), deliveries),
  );
}

type Write = BatchSink['writeBatch'];

/** Resolves to what is not to be acked. After an outage that is the rest, which goes back for free. */
async function deliver(run: Run, write: Write, deliveries: readonly Delivery[]) {
  const failures: BatchFailure[] = [];
  const entries = deliveries.map((delivery) => new SinkEntry(delivery));
  let done = 0;
  try {
    for await (const { count, refusals } of writeInParts(run, write, entries)) {
      for (const { index, reason } of refusals) {
        run.warn(`an event was dead-lettered: ${reason}`);
        failures.push({ index: done + index, error: new DeadLetter(run.scrub(reason)) });
      }
      done += count;
      run.counts.sinkProcessed += count - refusals.length;
      run.counts.refused += refusals.length;
      run.onProgress();
    }
  } catch (cause) {
    run.fail(cause);
    const error = new GiveBack();
    for (let index = done; index < entries.length; index++) failures.push({ index, error });
  }
  return failures;
}

/** Halves a batch that is refused as a whole, until the event at fault stands alone. */
async function* writeInParts(
  run: Run,
  write: Write,
  entries: readonly SinkEntry[],
): AsyncGenerator<{ count: number; refusals: readonly Refusal[] }, void, void> {
  try {
    yield { count: entries.length, refusals: await writePatiently(run, write, entries) };
  } catch (error) {
    if (!(error instanceof Refused)) throw error;
    if (entries.length === 1) {
      yield { count: 1, refusals: [{ index: 0, reason: error.message }] };
    } else {
      const middle = entries.length >> 1;
      yield* writeInParts(run, write, entries.slice(0, middle));
      yield* writeInParts(run, write, entries.slice(middle));
    }
  }
}

/** Until when each run's other system has asked to be left alone. It holds for all its writes. */
const pausedUntilMs = new WeakMap<Run, number>();

async function writePatiently(run: Run, write: Write, entries: readonly SinkEntry[]) {
  const { ending, lease } = run;
  for (;;) {
    const pauseMs = (pausedUntilMs.get(run) ?? 0) - clock.now();
    ending.throwIfAborted();
    if (pauseMs > 0) {
      await sleep(clock, pauseMs, ending);
      continue;
    }
    await lease.held(ending);
    try {
      return await run.watch('a write', write(entries));
    } catch (error) {
      if (!(error instanceof Busy)) throw error;
      const askedMs = Math.min(PAUSE_MS.max, Math.max(PAUSE_MS.min, error.retryAfterMs || 0));
      pausedUntilMs.set(run, Math.max(pausedUntilMs.get(run) ?? 0, clock.now() + askedMs));
      run.warn(error.message);
    }
  }
}
