import { once } from 'node:events';
import { get, type IncomingMessage } from 'node:http';
import { createInterface } from 'node:readline';
import { deferred, ignore } from '../../../src/lib/async.js';
import { range } from '../../../src/lib/collections.js';
import { type Case, type Figures, type Plan, record } from '../case.js';
import { type Delivered, newEvent, type Scenario, scenarioCase } from './scenario.js';

const TOPIC = 'orders';
/** Clients that connect at the same time. More would overflow the queue of the listening socket. */
const AT_ONCE = 100;
const POLL_MS = 30_000;
const ROUND_MS = 1000;

async function inWaves(count: number, start: (index: number) => Promise<unknown>): Promise<void> {
  for (let first = 0; first < count; first += AT_ONCE)
    await Promise.all(range(Math.min(AT_ONCE, count - first)).map((index) => start(first + index)));
}

/** Resolves once the stream is open, to the function that closes it. */
async function openStream(
  { url }: Scenario,
  clientId: string,
  onDelivery: (delivery: Delivered) => void,
): Promise<() => void> {
  const request = get(`${url}/events/stream?clientId=${clientId}`, { agent: false });
  const [response] = (await once(request, 'response')) as [IncomingMessage];
  if (response.statusCode !== 200) throw new Error(`a stream got ${response.statusCode}`);
  createInterface(response)
    .on('error', ignore)
    .on('line', (line) => {
      if (line.startsWith('data: ')) onDelivery(JSON.parse(line.slice(6)) as Delivered);
    });
  return () => request.on('error', ignore).destroy();
}

/** Repeats the work for a while in each round, and records the server's CPU for one. */
async function cpuOf(scenario: Scenario, plan: Plan, label: string, work: () => Promise<unknown>) {
  const figures: Figures = {};
  for (let round = -plan.warmUps; round < plan.rounds; round++) {
    let count = 0;
    const { cpuMs } = await scenario.costOf(async () => {
      for (const endMs = performance.now() + ROUND_MS; performance.now() < endMs; count++)
        await work();
    });
    if (round >= 0) record(figures, { [label]: cpuMs / count });
  }
  return figures;
}

const manyClients = scenarioCase(
  'many-clients',
  'Clients subscribe to one topic, each with its own group, and open a stream. Then one more at a time subscribes, connects and leaves.',
  { '2,000 clients': 2000, '200 clients': 200 },
  async (scenario, clients, plan) => {
    const connect = async (clientId: string) => {
      await scenario.subscribe(clientId, TOPIC);
      return openStream(scenario, clientId, ignore);
    };
    const crowd = await scenario.costOf(() => inWaves(clients, (index) => connect(`c${index}`)));
    let visitors = 0;
    const figures = await cpuOf(scenario, plan, 'CPU for one more client, ms', async () => {
      const clientId = `visitor${++visitors}`;
      (await connect(clientId))();
      await scenario.post('/events/unsubscribe', { clientId, delete: true });
    });
    record(figures, { 'CPU for each of the crowd, ms': crowd.cpuMs / clients });
    return figures;
  },
);

interface Group {
  readonly consumers: number;
  readonly by: 'poll' | 'stream';
  readonly sharesClientId?: boolean;
}

const waitingPolls = scenarioCase<Group>(
  'waiting-polls',
  'One event at a time is published to a group of waiting consumers, received and acked. A poll is then made again.',
  {
    '2,000 polls': { consumers: 2000, by: 'poll' },
    '200 polls': { consumers: 200, by: 'poll' },
    '2,000 streams': { consumers: 2000, by: 'stream' },
    '2,000 polls of one client': { consumers: 2000, by: 'poll', sharesClientId: true },
  },
  async (scenario, { consumers, by, sharesClientId }, plan) => {
    let acked = deferred();
    const ack = (deliveries: readonly Delivered[]) =>
      scenario.settle('ack', deliveries).then(acked.resolve, acked.reject);
    const isOver = new AbortController();
    async function keepPolling(clientId: string) {
      while (!isOver.signal.aborted) {
        const deliveries = await scenario.poll(clientId, 100, POLL_MS);
        if (deliveries.length > 0) await ack(deliveries);
      }
    }
    const failures: unknown[] = [];
    await inWaves(consumers, async (index) => {
      const clientId = sharesClientId ? 'all' : `c${index}`;
      await scenario.subscribe(clientId, TOPIC, { group: 'workers' });
      if (by === 'stream') await openStream(scenario, clientId, (one) => void ack([one]));
      else keepPolling(clientId).catch((error: unknown) => failures.push(error));
    });
    const figures = await cpuOf(scenario, plan, 'CPU for an event, ms', () => {
      acked = deferred();
      return Promise.all([scenario.publish(TOPIC, [newEvent()]), acked.promise]);
    }).finally(() => isOver.abort());
    record(figures, { 'failed polls': failures.length });
    return figures;
  },
);

export const CROWD_CASES: readonly Case[] = [manyClients, waitingPolls];
