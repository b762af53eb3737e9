import { type Case, type Figures, record } from '../case.js';
import { newEvent, type Scenario, scenarioCase } from './scenario.js';

const TOPIC = 'orders';
const CLIENT = 'worker';
const BATCH = 10_000;
const DAY_MS = 86_400_000;
const POLL_MS = 30_000;
const EVENTS_PER_ROUND = 1000;

/** One partition, so that all keys meet, and one consumer. */
async function setUp(scenario: Scenario): Promise<void> {
  await scenario.defineTopic(TOPIC, { partitions: 1 });
  await scenario.subscribe(CLIENT, TOPIC, { ackTimeoutMs: DAY_MS });
}

/** Publishes an event of a key of its own, and acks it. What else comes is left open. */
async function passOne(scenario: Scenario): Promise<void> {
  await scenario.publish(TOPIC, [newEvent({ partitionkey: 'other' })]);
  for (;;) {
    const polled = await scenario.poll(CLIENT, 100, POLL_MS);
    if (polled.length === 0) throw new Error('the event of another key did not come');
    const own = polled.filter(({ event }) => event.partitionkey === 'other');
    if (own.length > 0) return scenario.settle('ack', own);
  }
}

async function timeOf(scenario: Scenario): Promise<number> {
  return (await scenario.costOf(() => passOne(scenario))).elapsedMs;
}

const hotKey = scenarioCase(
  'hot-key',
  'So many events of one key are stored with no consumer. Then one consumer comes, and never acks that key. Its first event of another key waits until the cursor has read past them.',
  { '1,000,000 events': 1_000_000, '12,000 events': 12_000 },
  async (scenario, events, { rounds }) => {
    const figures: Figures = {};
    await setUp(scenario);
    await scenario.fill(TOPIC, events, () => ({ partitionkey: 'hot' }));
    record(figures, { 'first event of another key, ms': await timeOf(scenario) });
    for (let round = 0; round < rounds; round++) {
      await scenario.fill(TOPIC, BATCH, () => ({ partitionkey: 'hot' }));
      record(figures, { 'later ones, ms': await timeOf(scenario) });
    }
    record(figures, { 'peak anonymous, MB': scenario.peakMb });
    return figures;
  },
);

const deferred = scenarioCase(
  'deferred',
  'So many events, each with a key of its own, are nacked with a delay of a day.',
  { '1,000,000 keys': 1_000_000, '100,000 keys': 100_000 },
  async (scenario, keys, { rounds }) => {
    const figures: Figures = {};
    await setUp(scenario);
    await scenario.fill(TOPIC, keys, (index) => ({ partitionkey: `key ${index}` }));
    scenario.peakMb = 0;
    const { cpuMs } = await scenario.costOf(async () => {
      for (let left = keys; left > 0;) {
        const polled = await scenario.poll(CLIENT, 1000, POLL_MS);
        if (polled.length === 0) throw new Error(`${left} events did not come`);
        await scenario.settle('nack', polled, { delayMs: DAY_MS });
        left -= polled.length;
      }
    });
    record(figures, {
      'CPU, µs/key': (1000 * cpuMs) / keys,
      'peak anonymous, MB': scenario.peakMb,
    });
    for (let round = 0; round < rounds; round++)
      record(figures, { 'a new event, ms': await timeOf(scenario) });
    return figures;
  },
);

const behindKey = scenarioCase(
  'behind-key',
  'One event at a time is published, polled and acked, while a key with an open event has so many more behind it.',
  { '9,000 behind': 9000, none: 0 },
  async (scenario, behind, { warmUps, rounds }) => {
    const figures: Figures = {};
    await setUp(scenario);
    await scenario.fill(TOPIC, behind + 1, () => ({ partitionkey: 'hot' }));
    await scenario.poll(CLIENT, 1, POLL_MS);
    for (let round = -warmUps; round < rounds; round++) {
      const { cpuMs, writtenKb } = await scenario.costOf(async () => {
        for (let count = 0; count < EVENTS_PER_ROUND; count++) await passOne(scenario);
      });
      if (round < 0) continue;
      record(figures, {
        'CPU, ms/event': cpuMs / EVENTS_PER_ROUND,
        'written, KB/event': writtenKb / EVENTS_PER_ROUND,
      });
    }
    return figures;
  },
);

/** Spreads indexes evenly over [0, 1), in no order. */
const scatter = (index: number) => (Math.imul(index ^ (index >>> 7), 0x9e3779b1) >>> 0) / 2 ** 32;

const keyMix = scenarioCase<(index: number) => number>(
  'key-mix',
  'A backlog of 200,000 events of 1 KiB is drained by polls of 1,000. Keys that take turns must not make the reading jump about the log.',
  {
    '1,000 skewed keys': (index) => Math.floor(1000 ** scatter(index)),
    '100 even keys': (index) => Math.floor(100 * scatter(index)),
    'one key': () => 0,
    'a key each': (index) => index,
  },
  async (scenario, keyOf) => {
    const events = 200_000;
    const data = 'x'.repeat(900);
    await setUp(scenario);
    await scenario.fill(TOPIC, events, (index) => ({ partitionkey: `key ${keyOf(index)}`, data }));
    const { cpuMs, elapsedMs } = await scenario.costOf(async () => {
      for (let left = events; left > 0;) {
        const polled = await scenario.poll(CLIENT, 1000, POLL_MS);
        if (polled.length === 0) throw new Error(`${left} events did not come`);
        await scenario.settle('ack', polled);
        left -= polled.length;
      }
    });
    return {
      'CPU, µs/event': [(1000 * cpuMs) / events],
      'events/s': [(1000 * events) / elapsedMs],
    };
  },
);

export const KEY_CASES: readonly Case[] = [hotKey, deferred, behindKey, keyMix];
