import { setTimeout as sleep } from 'node:timers/promises';
import { eventOf } from '../../../src/cli/bench/events.js';
import { connectTo } from '../../../src/cli/bench/mesh-session.js';
import { Tally } from '../../../src/cli/bench/tally.js';
import { range } from '../../../src/lib/collections.js';
import { mapConcurrently } from '../../../src/lib/concurrency.js';
import { type Case, type Figures, record } from '../case.js';
import { type Scenario, scenarioCase } from './scenario.js';

const EVENTS_AT_ONCE = 1000;
const CALLS_AT_ONCE = 100;
/** A server that uses less than this in a second has finished with a new consumer. */
const QUIET_CPU_MS = 100;

async function play(scenario: Scenario, count: number): Promise<Figures> {
  const topics = range(count).map((index) => `many/${index}`);
  const member = { topic: 'many/+', group: 'bench', clientId: 'bench' };
  await scenario.subscribe(member.clientId, member.topic, member);
  await mapConcurrently(topics, CALLS_AT_ONCE, (topic) => scenario.defineTopic(topic, {}));

  const mesh = connectTo(scenario.url);
  let [tally, firstEvent] = [new Tally(), 0];
  const connecting = await scenario.costOf(async () => {
    await mesh.consume(member, ({ id }) => void tally.add(Number(id) - firstEvent));
    while ((await scenario.costOf(() => sleep(1000))).cpuMs >= QUIET_CPU_MS);
  });
  let [events, calls] = [0, 0];
  const flood = async (perCall: number, callCount: number) => {
    [tally, firstEvent] = [new Tally(), events];
    const atOnce = Math.min(CALLS_AT_ONCE, EVENTS_AT_ONCE / perCall);
    const { cpuMs } = await scenario.costOf(async () => {
      await mapConcurrently(range(callCount), atOnce, () => {
        const batch = range(perCall).map(() => eventOf(events++));
        return mesh.publishBatch(topics[calls++ % count] ?? '', batch);
      });
      await tally.complete(events - firstEvent);
    });
    return (cpuMs * 1000) / (perCall * callCount);
  };
  const batchedUs = await flood(100, 1500);
  const singleUs = await flood(1, 5000);
  await mesh.close();

  const figures: Figures = {};
  record(figures, {
    'server CPU, µs/event in batches of 100': batchedUs,
    'server CPU, µs/event sent singly': singleUs,
    'server CPU to connect, µs/topic': (connecting.cpuMs * 1000) / count,
    'server peak anonymous, MB': scenario.peakMb,
  });
  return figures;
}

export const wildcard: Case = scenarioCase(
  'wildcard',
  'One + subscription takes all the topics, and each publish goes to the next topic.',
  { '10,000 topics': 10_000, '1,000 topics': 1000 },
  play,
);
