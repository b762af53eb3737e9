import { setTimeout as sleep } from 'node:timers/promises';
import { deferred, settlesWithin } from '../../src/model/async.js';
import { systemClock } from '../../src/model/clock.js';
import { range } from '../../src/model/collections.js';
import { percentile } from '../statistics.js';
import type { Session } from '../systems/system.js';
import { type BenchEvent, eventOf, serialOf } from './events.js';

/** Events in one call to publish: one pipeline for Redis. */
const EVENTS_PER_CALL = 100;
/** How long receipts may pause, once all is published, before the rest count as missing. */
const PATIENCE_MS = 30_000;

export interface Load {
  readonly events: number;
  /** Bounds both the unconfirmed publishes and the unacked deliveries. */
  readonly inFlight: number;
}

/** Ticks off events as they are received. */
export class Tally {
  readonly #isReceived: Uint8Array;
  readonly #isComplete = deferred();
  #missing: number;

  constructor(events: number) {
    this.#isReceived = new Uint8Array(events);
    this.#missing = events;
  }

  /** Returns whether this is the event's first receipt. */
  add(event: BenchEvent): boolean {
    const serial = serialOf(event);
    if (this.#isReceived[serial] !== 0) return false;
    this.#isReceived[serial] = 1;
    if (--this.#missing === 0) this.#isComplete.resolve();
    return true;
  }

  async complete(patienceMs = PATIENCE_MS): Promise<void> {
    for (;;) {
      const before = this.#missing;
      if (await settlesWithin(systemClock, patienceMs, this.#isComplete.promise)) return;
      if (this.#missing < before) continue;
      throw new Error(`${before} events are missing, the first ${this.#isReceived.indexOf(0)}`);
    }
  }
}

async function publishAll(session: Session, { events, inFlight }: Load): Promise<void> {
  const perCall = Math.min(EVENTS_PER_CALL, inFlight);
  let next = 0;
  const callers = range(Math.floor(inFlight / perCall)).map(async () => {
    while (next < events) {
      await session.publish(range(Math.min(perCall, events - next)).map(() => eventOf(next++)));
    }
  });
  await Promise.all(callers);
}

async function expectBacklog(session: Session, expected: number): Promise<void> {
  const backlog = await session.backlog();
  if (backlog !== expected) throw new Error(`the backlog is ${backlog} events, not ${expected}`);
}

/** What the load process can be asked to do, each on a topic of its own. */
export const WORKLOADS = {
  /** As fast as it goes, from the first publish until the last ack is confirmed. */
  async flood(session: Session, load: Load) {
    const tally = new Tally(load.events);
    await session.consume(load.inFlight, (event) => void tally.add(event));
    const cpuBefore = process.cpuUsage();
    const startMs = performance.now();
    await publishAll(session, load);
    await tally.complete();
    await session.finish();
    const elapsedMs = performance.now() - startMs;
    const { user, system } = process.cpuUsage(cpuBefore);
    await expectBacklog(session, 0);
    await session.close({ discard: true });
    return { elapsedMs, clientCpuUs: user + system };
  },

  /** One event at a time, on a schedule that does not wait for the server. */
  async steady(session: Session, { events, inFlight, rate }: Load & { rate: number }) {
    const tally = new Tally(events);
    const publishedAtMs: number[] = [];
    const latenciesMs: number[] = [];
    await session.consume(inFlight, (event) => {
      if (tally.add(event))
        latenciesMs.push(performance.now() - (publishedAtMs[serialOf(event)] as number));
    });
    const startMs = performance.now();
    const publishes: Promise<unknown>[] = [];
    for (const serial of range(events)) {
      while (performance.now() < startMs + (serial * 1000) / rate) await sleep(1);
      publishedAtMs.push(performance.now());
      publishes.push(session.publish([eventOf(serial)]));
    }
    await Promise.all(publishes);
    await tally.complete();
    await session.finish();
    await expectBacklog(session, 0);
    await session.close({ discard: true });
    return { p50Ms: percentile(latenciesMs, 50), p99Ms: percentile(latenciesMs, 99) };
  },

  /** Leaves the events unconsumed. */
  async fill(session: Session, load: Load) {
    await publishAll(session, load);
    await expectBacklog(session, load.events);
    await session.close({ discard: false });
    return {};
  },
};

export type Workloads = typeof WORKLOADS;
