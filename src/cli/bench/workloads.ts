import { setTimeout as sleep } from 'node:timers/promises';
import { range } from '../../lib/collections.js';
import { eventOf, serialOf } from './events.js';
import type { BenchSession } from './session.js';
import { Tally } from './tally.js';

/** Events in one call to publish: one HTTP request, or one pipeline for Redis. */
const EVENTS_PER_CALL = 100;

export interface Load {
  /** Publishing ends after this time, or after `events` if that comes first. */
  readonly seconds: number;
  readonly events?: number;
  /** Bounds both the unconfirmed publishes and the unacked deliveries. */
  readonly inFlight: number;
  readonly keys?: number;
  readonly perCall?: number;
  /** Ends publishing early. */
  readonly signal?: AbortSignal;
}

/** Resolves to the number of events. */
export async function publishAll(
  session: Pick<BenchSession, 'publish'>,
  load: Load,
): Promise<number> {
  const { seconds, inFlight, keys, signal, events = Infinity } = load;
  const perCall = Math.min(load.perCall ?? EVENTS_PER_CALL, inFlight);
  const endMs = performance.now() + seconds * 1000;
  let next = 0;
  const callers = range(Math.floor(inFlight / perCall)).map(async () => {
    while (next < events && performance.now() < endMs && !signal?.aborted) {
      const count = Math.min(perCall, events - next);
      await session.publish(range(count).map(() => eventOf(next++, keys)));
    }
  });
  await Promise.all(callers);
  return next;
}

export async function expectBacklog(session: BenchSession, expected: number): Promise<void> {
  const backlog = await session.backlog();
  if (backlog !== expected) throw new Error(`the backlog is ${backlog} events, not ${expected}`);
}

/** As fast as it goes, from the first publish until the last ack is confirmed. */
export async function flood(session: BenchSession, load: Load, tally = new Tally()) {
  const { copies } = session;
  await session.consume(load.inFlight, (event, copy) => {
    tally.add(serialOf(event) * copies + copy);
  });
  const startMs = performance.now();
  const events = await publishAll(session, load);
  await tally.complete(events * copies);
  await session.finish();
  const elapsedMs = performance.now() - startMs;
  await expectBacklog(session, 0);
  return { deliveries: events * copies, elapsedMs };
}

/** One event at a time, on a schedule that does not wait for the server. Resolves to the latencies. */
export async function steady(
  session: BenchSession,
  load: Load & { rate: number },
  tally = new Tally(),
) {
  const { seconds, rate, inFlight, signal } = load;
  const publishedAtMs: number[] = [];
  const latenciesMs: number[] = [];
  await session.consume(inFlight, (event) => {
    const serial = serialOf(event);
    if (tally.add(serial)) latenciesMs.push(performance.now() - (publishedAtMs[serial] ?? NaN));
  });

  const startMs = performance.now();
  const unconfirmed = new Set<Promise<unknown>>();
  let failure: { error: unknown } | undefined;
  for (let serial = 0; serial < rate * seconds && !failure && !signal?.aborted; serial++) {
    while (performance.now() < startMs + (serial * 1000) / rate) await sleep(1);
    publishedAtMs.push(performance.now());
    const publishing: Promise<unknown> = session.publish([eventOf(serial)]).then(
      () => unconfirmed.delete(publishing),
      (error: unknown) => (failure ??= { error }),
    );
    unconfirmed.add(publishing);
  }
  await Promise.all(unconfirmed);
  if (failure) throw failure.error;
  await tally.complete(publishedAtMs.length);
  await session.finish();
  await expectBacklog(session, 0);
  return latenciesMs;
}
