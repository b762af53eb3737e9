import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { ignore } from '../../../src/lib/async.js';
import { range, sum } from '../../../src/lib/collections.js';
import { ADMIN_TOKEN } from '../../systems/actormesh.js';
import { type Case, type Figures, record } from '../case.js';
import { newEvent, Scenario, scenarioCase } from './scenario.js';

const TOPIC = 'large';
/** With its attributes, an event is just under the limit of 1 MiB. */
const DATA = 'x'.repeat(1024 * 1024 - 200);
/** The system's buffers first take a few megabytes for each client that does not read. */
const STALLED_MS = 12_000;
const SLOW_MS = 6000;
const HEALTHY_PAUSE_MS = 250;
const SLOW_BYTES_PER_MS = 20_000;

type Way = 'poll' | 'stream' | 'tail';

const PATHS: Record<Way, (clientId: string) => string> = {
  poll: (clientId) => `/events/poll?clientId=${clientId}&timeoutMs=30000`,
  stream: (clientId) => `/events/stream?clientId=${clientId}`,
  // Tails with the same filters would share their pages.
  tail: (id) =>
    `/events/tail?topic=${TOPIC}&from=earliest&filters=[{"not":{"exact":{"id":"${id}"}}}]`,
};

async function publishLarge(scenario: Scenario, topic: string, count: number): Promise<void> {
  for (let done = 0; done < count; done++)
    await scenario.publish(topic, [newEvent({ data: DATA })]);
}

/** Sends the request, and reads nothing until the socket is resumed. */
function ask({ url }: Scenario, path: string): Socket {
  const { hostname: host, port } = new URL(url);
  const socket = connect({ host, port: Number(port) });
  socket.on('error', ignore).pause().write(`GET ${path} HTTP/1.1\r\nhost: ${host}\r\n\r\n`);
  return socket;
}

/** The longest that a consumer which does read waits for a large event. */
async function healthyWaitMs(scenario: Scenario): Promise<number> {
  let worstMs = 0;
  for (const endMs = performance.now() + STALLED_MS; performance.now() < endMs;) {
    await publishLarge(scenario, 'healthy', 1);
    const startMs = performance.now();
    const deliveries = await scenario.poll('healthy', 1, 30_000);
    worstMs = Math.max(worstMs, performance.now() - startMs);
    await scenario.settle('ack', deliveries);
    await sleep(HEALTHY_PAUSE_MS);
  }
  return worstMs;
}

async function watchStalled(scenario: Scenario, stall: () => Promise<unknown>): Promise<Figures> {
  await scenario.subscribe('healthy', 'healthy');
  const beforeMb = (scenario.peakMb = scenario.memoryMb);
  await stall();
  const waitMs = await healthyWaitMs(scenario);
  const headers = { authorization: `Bearer ${ADMIN_TOKEN}` };
  const metrics = await (await fetch(`${scenario.url}/metrics`, { headers })).text();
  const total = (name: string) =>
    sum(metrics.matchAll(RegExp(`^actormesh_${name}{.* (\\d+)$`, 'gm')), ([, value]) =>
      Number(value),
    );
  const figures: Figures = {};
  record(figures, {
    'peak memory added, MB': scenario.peakMb - beforeMb,
    'in the budget at the end, MB': total('sending_bytes') / 1e6,
    deliveries: total('delivered_events_total'),
    'cut off': total('send_cut_offs_total'),
    "healthy consumer's worst wait, ms": waitMs,
  });
  return figures;
}

const stalledClients = scenarioCase<[Way, number]>(
  'stalled-clients',
  'Clients ask for a backlog of 1 MiB events and never read. Another consumer polls for such events meanwhile.',
  {
    '182 polls': ['poll', 182],
    '182 streams': ['stream', 182],
    '182 tails': ['tail', 182],
  },
  async (scenario, [way, count]) => {
    await publishLarge(scenario, TOPIC, 48);
    const clientIds = range(count).map((index) => `c${index}`);
    if (way !== 'tail') await Promise.all(clientIds.map((id) => scenario.subscribe(id, TOPIC)));
    const sockets: Socket[] = [];
    return watchStalled(scenario, async () => {
      for (const clientId of clientIds) {
        sockets.push(ask(scenario, PATHS[way](clientId)));
        await sleep(2);
      }
    }).finally(() => sockets.forEach((socket) => socket.destroy()));
  },
);

const stalledWebhooks: Case = {
  name: 'stalled-webhooks',
  systems: [],
  describe: () =>
    'Events of 1 MiB are published to webhooks whose endpoint never reads. Another consumer polls for such events meanwhile.',
  async run(plan) {
    const config = join(plan.scratch, 'stalled-webhooks.json');
    await writeFile(config, JSON.stringify({ security: { gate: { egressAllow: ['127.0.0.1'] } } }));
    const sockets: Socket[] = [];
    const endpoint = createServer({ pauseOnConnect: true }, (socket) => sockets.push(socket));
    await once(endpoint.unref().listen(0, '127.0.0.1'), 'listening');
    const url = `http://127.0.0.1:${(endpoint.address() as AddressInfo).port}/`;
    const byVariant = new Map<string, Figures>();
    for (const count of [2000, 200]) {
      const play = (scenario: Scenario) => stallWebhooks(scenario, url, count);
      const figures = await Scenario.run(plan, play, ['--config', config]);
      byVariant.set(`${count.toLocaleString('en')} webhooks`, figures);
      for (const socket of sockets.splice(0)) socket.destroy();
    }
    endpoint.close();
    return byVariant;
  },
};

async function stallWebhooks(scenario: Scenario, url: string, count: number): Promise<Figures> {
  const subscribe = (index: number) => scenario.subscribe(`c${index}`, TOPIC, { webhook: { url } });
  for (let first = 0; first < count; first += 50)
    await Promise.all(range(50).map((index) => subscribe(first + index)));
  return watchStalled(scenario, () => publishLarge(scenario, TOPIC, 10));
}

const slowConsumer = scenarioCase<[Way, number]>(
  'slow-consumer',
  'One consumer reads a backlog of 512 events of 1 MiB at 20 MB a second.',
  {
    'tail of 256 partitions': ['tail', 256],
    'tail of 4': ['tail', 4],
    'stream of 256': ['stream', 256],
    'stream of 4': ['stream', 4],
  },
  async (scenario, [way, partitions]) => {
    await scenario.defineTopic(TOPIC, { partitions });
    if (way !== 'tail') await scenario.subscribe('slow', TOPIC, { maxInFlight: 1000 });
    await publishLarge(scenario, TOPIC, 512);
    const beforeMb = (scenario.peakMb = scenario.memoryMb);
    const socket = ask(scenario, PATHS[way]('slow'));
    const startMs = performance.now();
    const isAhead = () => socket.bytesRead > (performance.now() - startMs) * SLOW_BYTES_PER_MS;
    socket.on('data', () => isAhead() && socket.pause());
    while (performance.now() < startMs + SLOW_MS) {
      if (!isAhead()) socket.resume();
      await sleep(10);
    }
    const figures: Figures = {};
    record(figures, {
      'peak memory added, MB': scenario.peakMb - beforeMb,
      'peak memory, MB': scenario.peakMb,
      'read, MB': socket.bytesRead / 1e6,
    });
    socket.destroy();
    return figures;
  },
);

export const SENDING_CASES: readonly Case[] = [stalledClients, stalledWebhooks, slowConsumer];
