import { once } from 'node:events';
import { get, type IncomingMessage } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { type BenchEvent, eventOf, KEYS, serialOf } from '../../src/cli/bench/events.js';
import type { BenchSession } from '../../src/cli/bench/session.js';
import { percentile } from '../../src/cli/bench/statistics.js';
import { Tally } from '../../src/cli/bench/tally.js';
import {
  expectBacklog,
  flood,
  type Load,
  publishAll,
  steady,
} from '../../src/cli/bench/workloads.js';
import { deferred, ignore } from '../../src/lib/async.js';
import { range } from '../../src/lib/collections.js';
import type { DelayingSession } from '../systems/delaying.js';
import { runProgram } from '../systems/processes.js';

const PYTHON_FLOOD = fileURLToPath(new URL('../../../bench/load/flood.py', import.meta.url));

/** Ends an event's `time`, and occurs nowhere else in a tail: the cheapest way to count events. */
const ONCE_IN_AN_EVENT = 'Z'.charCodeAt(0);

/** A prime, by which neighbours get due times that are far apart. */
const SHUFFLE = 7919;

export interface Target {
  readonly session: BenchSession;
  readonly address: string;
  readonly topic: string;
  /** Call it when all is set up. CPU counts from then on. */
  readonly begin: () => void;
}

/** Like the session, but `begin` is called at its first publish. */
function timed({ session, begin }: Target): BenchSession {
  return { ...session, publish: (events) => (begin(), session.publish(events)) };
}

async function openTail({ address, topic }: Target, onEvents: (count: number) => void) {
  const request = get(`${address}/events/tail?topic=${topic}`, { agent: false });
  const [response] = (await once(request, 'response')) as [IncomingMessage];
  await once(response, 'data');
  return response.on('data', (bytes: Buffer) => {
    let count = 0;
    for (let at = 0; (at = bytes.indexOf(ONCE_IN_AN_EVENT, at) + 1) > 0;) count += 1;
    onEvents(count);
  });
}

async function drainMs({ session }: Target, events: number, inFlight: number): Promise<number> {
  const startMs = performance.now();
  const tally = new Tally();
  await session.consume(inFlight, ({ id }) => tally.add(Number(id)));
  await tally.complete(events);
  await session.finish();
  await expectBacklog(session, 0);
  return performance.now() - startMs;
}

/** What the load process can be asked to do, each on a topic of its own. */
export const WORKLOADS = {
  flood: (target: Target, load: Load) => flood(timed(target), load),

  async steady(target: Target, load: Load & { rate: number }) {
    const latenciesMs = await steady(timed(target), load);
    return { p50Ms: percentile(latenciesMs, 50), p99Ms: percentile(latenciesMs, 99) };
  },

  /** Publishes on a schedule, and counts from when each was due, so that a stall is not hidden. */
  async confirmations(target: Target, { seconds, rate }: { seconds: number; rate: number }) {
    const session = timed(target);
    await session.publish([eventOf(0)]);
    const startMs = performance.now();
    const confirming: Promise<number>[] = [];
    for (const index of range(seconds * rate)) {
      const dueMs = startMs + (index * 1000) / rate;
      while (performance.now() < dueMs) await sleep(1);
      confirming.push(session.publish([eventOf(index + 1)]).then(() => performance.now() - dueMs));
    }
    const latenciesMs = await Promise.all(confirming);
    return { p50Ms: percentile(latenciesMs, 50), p99Ms: percentile(latenciesMs, 99) };
  },

  /** Leaves the events unconsumed. */
  async fill(target: Target, load: Load) {
    const startMs = performance.now();
    const events = await publishAll(timed(target), load);
    const elapsedMs = performance.now() - startMs;
    await expectBacklog(target.session, events);
    return { deliveries: events, elapsedMs };
  },

  /** Publishes all, and only then consumes it. */
  async fillAndDrain(target: Target, load: Load) {
    const { deliveries, elapsedMs } = await WORKLOADS.fill(target, load);
    return {
      deliveries,
      elapsedMs: elapsedMs + (await drainMs(target, deliveries, load.inFlight)),
    };
  },

  /** The same, but only the consuming counts. */
  async drain(target: Target, load: Load & { concurrency: number }) {
    const { deliveries } = await WORKLOADS.fill({ ...target, begin: ignore }, load);
    target.begin();
    return { deliveries, elapsedMs: await drainMs(target, deliveries, load.concurrency) };
  },

  /**
   * All the events fall due within `spreadMs`, in no order, after the last is stored. Firing counts
   * from the first due time until the last ack is confirmed.
   */
  async delayed(target: Target, load: Load & { events: number; spreadMs: number }) {
    const session = target.session as DelayingSession;
    const { events, inFlight, seconds, spreadMs } = load;
    const firstDueMs = Date.now() + seconds * 1000;
    const dueMsOf = (event: BenchEvent) => firstDueMs + ((serialOf(event) * SHUFFLE) % spreadMs);
    const tally = new Tally();
    await session.consume(inFlight, (event) => {
      if (Date.now() < dueMsOf(event)) throw new Error(`event ${event.id} came early`);
      tally.add(serialOf(event));
    });
    target.begin();
    const startMs = performance.now();
    await publishAll({ publish: (batch) => session.publishFor(batch, dueMsOf) }, load);
    const intakeMs = performance.now() - startMs;
    if (Date.now() > firstDueMs) throw new Error('events fell due before all were stored');
    await tally.complete(events);
    await session.finish();
    const firingMs = Date.now() - firstDueMs;
    await expectBacklog(session, 0);
    return { intakeMs, firingMs };
  },

  /** A flood by a Python program, on the subscription that the session has made. */
  async python(target: Target, load: Load & { python: string; client: string }) {
    const { session, address, topic, begin } = target;
    const { python, client, seconds, inFlight } = load;
    const job = { client, address, topic, seconds, inFlight, keys: KEYS, event: eventOf(0) };
    begin();
    const output = await runProgram(python, [PYTHON_FLOOD, JSON.stringify(job)]);
    await session.finish();
    await expectBacklog(session, 0);
    return JSON.parse(output) as { deliveries: number; elapsedMs: number; clientCpuUs: number };
  },

  /** Each event is published once every tail has the one before. */
  async tails(target: Target, { seconds, tails }: { seconds: number; tails: number }) {
    let events = 0;
    let behind = 0;
    let allHaveIt = deferred();
    const responses: IncomingMessage[] = [];
    for (const index of range(tails)) {
      let received = 0;
      const response = await openTail(target, (count) => {
        if ((received += count) > events) throw new Error(`tail ${index} got an event twice`);
        if (count > 0 && --behind === 0) allHaveIt.resolve();
      });
      responses.push(response);
    }
    const session = timed(target);
    const startMs = performance.now();
    while (performance.now() < startMs + seconds * 1000) {
      [behind, allHaveIt] = [tails, deferred()];
      await Promise.all([session.publish([eventOf(events++)]), allHaveIt.promise]);
    }
    const elapsedMs = performance.now() - startMs;
    for (const response of responses) response.destroy();
    return { deliveries: events * tails, elapsedMs };
  },
};

export type Workloads = typeof WORKLOADS;
