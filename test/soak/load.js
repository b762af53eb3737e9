import { once } from 'node:events';
import { createServer } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { serve } from '../../dist/src/client/agent/index.js';
import { connect, DeadLetter } from '../../dist/src/client/index.js';
import { range } from '../../dist/src/lib/collections.js';
import { AVRO, ORDER, orderEvent } from '../decoding/support.js';
import { event } from '../support/api.js';
import { eventually } from '../support/wait.js';
import { VISITS } from './visits.js';

const FILLER = 'x'.repeat(900);

async function startWebhook(t) {
  const server = createServer((request, response) =>
    request.resume().on('end', () => response.end()),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/**
 * A mixed load at a fixed pace, so that what the servers hold should be fixed too. No name, id or
 * key is used twice, so that whatever is kept for one shows as growth.
 */
export class Load {
  /** How often each kind of step has been done. */
  counts = {};
  /** The events that have been published, and not yet received or decoded. */
  awaited = new Set();
  #apis;
  #client;
  #serial = 0;

  static async start(t, apis) {
    const load = new Load();
    const url = apis.map((api) => api.url);
    const client = connect({ url });
    load.#apis = apis;
    load.#client = client;

    const [api] = apis;
    await api.admin('POST', '/schemas', { format: 'AVRO', schema: ORDER });
    await api.admin('PUT', '/topics/framed', { framing: AVRO });
    await api.subscribe('hook', 'framed', { webhook: { url: await startWebhook(t) } });
    await client.consume({ topic: 'framed', group: 'steady' }, ({ data }) => {
      load.awaited.delete(String(data.n));
    });
    await client.consume(
      { topic: 'orders', group: 'steady', backoffMs: 50 },
      ({ id }, { attempt }) => {
        if (id % 97 === 0 && attempt === 1) throw new Error('not yet');
        load.awaited.delete(id);
        if (id % 199 === 0) throw new DeadLetter('never');
      },
    );
    await client.consume({ topic: 'prices', group: 'steady' }, (request) =>
      client.reply(request, { source: 'soak', type: 'quote' }),
    );
    const agent = await serve({ url, name: 'echo' }, ({ text }) => text);
    load.close = () => Promise.all([agent.stop(), client.close()]);
    return load;
  }

  /** Resolves when the time is up and every event has arrived. The first failure rejects. */
  async run(durationMs) {
    let endMs = performance.now() + durationMs;
    const repeat = async (name, everyMs, step) => {
      for (let turn = 0; performance.now() < endMs; turn++) {
        await Promise.all([step(this.#apis[turn % this.#apis.length]), sleep(everyMs)]);
        this.counts[name] = turn + 1;
      }
    };
    await Promise.all([
      repeat('batches of 50', 200, () => this.#client.publishBatch('orders', this.#orders(50))),
      repeat('single publishes', 200, (api) => api.publish('orders', this.#orders(1)[0])),
      repeat('local publishes', 500, (api) =>
        api.publish('orders', this.#orders(1)[0], { durability: 'local' }),
      ),
      repeat('framed batches of 10', 500, (api) =>
        api.publish(
          'framed',
          this.#awaitedIds(10).map((id) => orderEvent(id)),
        ),
      ),
      repeat('tasks', 250, (api) => this.#task(api)),
      repeat('requests', 500, (api) =>
        api.ok('POST', '/events/request?topic=prices', event(++this.#serial)),
      ),
      ...Object.entries(VISITS).map(([name, visit]) =>
        repeat(name, 2000, (api) => visit(api, `visitor-${++this.#serial}`)),
      ),
    ]).finally(() => (endMs = 0));
    await eventually(() => this.awaited.size === 0, 'every confirmed event to arrive');
  }

  #awaitedIds(count) {
    const ids = range(count).map(() => ++this.#serial);
    for (const id of ids) this.awaited.add(String(id));
    return ids;
  }

  #orders(count) {
    return this.#awaitedIds(count).map((id) =>
      event(id, { partitionkey: `key-${id >> 2}`, data: FILLER }),
    );
  }

  async #task(api) {
    const message = `task ${++this.#serial}`;
    const { taskId } = await api.ok('POST', '/a2a/tasks', { targetAgent: 'echo', message });
    const task = await api.ok('GET', `/a2a/tasks/${taskId}/wait`);
    if (task.output !== message) throw new Error(`${message} ended as ${JSON.stringify(task)}`);
  }
}
