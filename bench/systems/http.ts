import { fileURLToPath } from 'node:url';
import { type Dispatcher, Pool } from 'undici';
import type { BenchEvent } from '../../src/cli/bench/events.js';
import { backlogOf, subscribe } from '../../src/cli/bench/mesh-session.js';
import type { OnEvent, BenchSession } from '../../src/cli/bench/session.js';
import { range } from '../../src/lib/collections.js';
import { actormesh, apiAt } from './actormesh.js';
import { startProgram } from './processes.js';
import type { System } from './system.js';

const BARE_SERVER = fileURLToPath(new URL('bare-server.js', import.meta.url));
/** While one poll's acks are on their way, the other takes the next events. */
const POLLERS = 2;
const POLL_TIMEOUT_MS = 20;

interface Polled {
  readonly deliveryId: string;
  readonly event: BenchEvent;
}

/** Keep-alive requests through undici, the library behind Node's own `fetch`. */
function openHttp(url: string, topic: string, backlog: BenchSession['backlog']): BenchSession {
  const pool = new Pool(url);
  const headers = { 'content-type': 'application/json' };
  let pollers: Promise<void>[] = [];
  let isFinished = false;

  async function call(path: string, value?: object): Promise<unknown> {
    const request: Dispatcher.RequestOptions = value
      ? { path, method: 'POST', headers, body: JSON.stringify(value) }
      : { path, method: 'GET' };
    const { statusCode, body } = await pool.request(request);
    if (statusCode >= 300) throw new Error(`${path}: ${await body.text()}`);
    return body.json();
  }

  async function poll(max: number, onEvent: OnEvent): Promise<void> {
    const path = `/events/poll?clientId=${topic}&max=${max}&timeoutMs=${POLL_TIMEOUT_MS}`;
    while (!isFinished) {
      const entries = (await call(path)) as Polled[];
      for (const { event } of entries) onEvent(event, 0);
      const deliveryIds = entries.map(({ deliveryId }) => deliveryId);
      if (entries.length > 0) await call('/events/ack', { deliveryIds });
    }
  }

  return {
    copies: 1,
    publish: (events) =>
      events.length === 1
        ? call(`/events/publish?topic=${topic}`, events[0])
        : call(`/events/publish-batch?topic=${topic}`, events),
    consume(inFlight, onEvent) {
      pollers = range(POLLERS).map(() => poll(Math.ceil(inFlight / POLLERS), onEvent));
      return Promise.resolve();
    },
    async finish() {
      isFinished = true;
      await Promise.all(pollers);
    },
    backlog,
    close: () => pool.close(),
  };
}

export const actormeshOverHttp: System = {
  ...actormesh,
  async open(url, topic) {
    const api = apiAt(url);
    const subscription = await subscribe(api, { topic, group: 'bench', clientId: topic });
    return openHttp(url, topic, () => backlogOf(api, subscription));
  },
};

/** The least that a server can do with the same requests. It stores nothing. */
export const bareFastify: System = {
  name: 'fastify',
  async start() {
    const { match, pid, stop } = await startProgram(process.execPath, [BARE_SERVER], /(http\S+)\n/);
    return { address: match[1] as string, pids: [pid], stop };
  },
  open(url, topic) {
    const backlog = () => apiAt(url).json<number>(`/count?topic=${topic}`);
    return Promise.resolve(openHttp(url, topic, backlog));
  },
};
