import { setTimeout as sleep } from 'node:timers/promises';
import { type Case, type Figures, record } from '../case.js';
import { newEvent, scenarioCase } from './scenario.js';

const TOPIC = 'jobs';
const CLIENT = 'worker';
const DAY_MS = 86_400_000;
const POLL_MS = 30_000;
const IDLE_MS = 5000;
const SOON_MS = 300;
const TENANTS = 12;
const data = 'x'.repeat(900);

const waitingEvents = scenarioCase(
  'waiting-events',
  'So many events of 1 KiB wait for a day. Then the server is idle, and single events fall due.',
  { '1,000,000 events': 1_000_000, '100,000 events': 100_000, none: 0 },
  async (scenario, events, { rounds }) => {
    const figures: Figures = {};
    await scenario.subscribe(CLIENT, TOPIC);
    await scenario.fill(TOPIC, events, () => ({ data }), { delayMs: DAY_MS });
    await sleep(IDLE_MS);
    const { cpuMs } = await scenario.costOf(() => sleep(IDLE_MS));
    record(figures, {
      'peak anonymous, MB': scenario.peakMb,
      'idle CPU, ms/s': (1000 * cpuMs) / IDLE_MS,
    });
    for (let round = 0; round < rounds; round++) {
      const dueMs = Date.now() + SOON_MS;
      await scenario.publish(TOPIC, [newEvent()], { deliverAt: new Date(dueMs).toISOString() });
      const polled = await scenario.poll(CLIENT, 1, POLL_MS);
      record(figures, { 'late by, ms': Date.now() - dueMs });
      await scenario.settle('ack', polled);
    }
    return figures;
  },
);

const dueAtOnce = scenarioCase(
  'due-at-once',
  'So many events of 1 KiB fall due at one instant, while single events are published to their topic.',
  { '100,000 events': 100_000 },
  async (scenario, events) => {
    const dueMs = Date.now() + 10_000;
    await scenario.fill(TOPIC, events, () => ({ data }), {
      deliverAt: new Date(dueMs).toISOString(),
    });
    if (Date.now() > dueMs) throw new Error('events fell due before all were stored');
    await sleep(dueMs - Date.now());
    const waitsMs: number[] = [];
    const describe = () =>
      scenario.api.json<{ scheduled: { events: number } }>(`/admin/topics/${TOPIC}`);
    do waitsMs.push((await scenario.costOf(() => scenario.publish(TOPIC, [newEvent()]))).elapsedMs);
    while ((await describe()).scheduled.events > 0);
    return { 'all have entered, ms': [Date.now() - dueMs], 'a publish meanwhile, ms': waitsMs };
  },
);

const fairness = scenarioCase(
  'fairness',
  `One tenant has so many unread events of 1 KiB, each with its own key, and then ${TENANTS} others have one each. A consumer with fairBy comes, and polls for 20 at a time.`,
  { '1,000,000 events': 1_000_000, '50,000 events': 50_000 },
  async (scenario, events, { rounds }) => {
    const figures: Figures = {};
    await scenario.subscribe(CLIENT, TOPIC, { fairBy: 'tenant' });
    await scenario.fill(TOPIC, events, (index) => ({
      tenant: 'big',
      partitionkey: `k${index}`,
      data,
    }));
    async function othersMs(): Promise<number> {
      await scenario.fill(TOPIC, TENANTS, (index) => ({ tenant: `t${index}` }));
      const startMs = performance.now();
      for (let left = TENANTS; left > 0;) {
        const polled = await scenario.poll(CLIENT, 20, POLL_MS);
        left -= polled.filter(({ event }) => !event.partitionkey).length;
        await scenario.settle('ack', polled);
      }
      return performance.now() - startMs;
    }
    record(figures, { 'the others have theirs, ms': await othersMs() });
    for (let round = 0; round < rounds; round++)
      record(figures, { 'their later ones, ms': await othersMs() });
    record(figures, { 'peak anonymous, MB': scenario.peakMb });
    return figures;
  },
);

export const WAITING_CASES: readonly Case[] = [waitingEvents, dueAtOnce, fairness];
