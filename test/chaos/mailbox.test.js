import { fork } from 'node:child_process';
import { once } from 'node:events';
import t from 'tap';
import { ADMIN_TOKEN, Api, event } from '../support/api.js';
import { scratchFolder } from '../support/folders.js';
import { startMesh } from '../support/mesh.js';
import { eventually } from '../support/wait.js';
import { readLog } from './outcome.js';

/** With no memory of recent events, only a letter's stamp can stop a repeat. */
const runtime = {
  limits: { retryWindowMs: 1 },
  topicDefaults: { partitions: 1 },
  logLevel: 'silent',
};
const IDS = ['a', 'b', 'c', 'd'];
const MOMENTS = {
  'after mailbox.post': 'just after the mailbox write',
  'before log.append': "between the mailbox write and its actor's commit",
  'before mailbox.remove': "between the actor's commit and the entry's removal",
};

t.setTimeout(120_000);

/** Runs `provoke(api)` on a server that dies of it, and resolves to the API of its successor. */
async function crashAndRestart(t, fatalMoment, provoke) {
  const data = scratchFolder();
  const options = {
    host: '127.0.0.1',
    port: 0,
    workers: 1,
    adminToken: ADMIN_TOKEN,
    data,
    runtime,
  };
  const entry = new URL('./fixtures/crashing-server.js', import.meta.url);
  const child = fork(entry, [JSON.stringify({ options, fatalMoment })], { execArgv: [], env: {} });
  t.teardown(() => child.kill('SIGKILL'));
  const exited = once(child, 'exit');
  const [url] = await once(child, 'message');
  await provoke(new Api(url));
  t.strictSame(await exited, [null, 'SIGKILL']);
  return (await startMesh(t, { data, runtime, workers: 1 })).api;
}

/** The server may die before it answers. */
const unlessCut = (request) =>
  request.catch((error) => {
    if (error.status) throw error;
  });

/** The marker was mailed last, so any repeat would be ahead of it. */
async function idsThroughMarker(api, topic) {
  return eventually(async () => {
    const ids = (await readLog(api, topic)).map(({ id }) => id);
    return ids.includes('marker') && ids;
  });
}

for (const [moment, title] of Object.entries(MOMENTS)) {
  t.test(`a local publish is stored once after a crash ${title}`, async (t) => {
    const api = await crashAndRestart(t, moment, async (api) => {
      await api.admin('PUT', '/topics/orders', {});
      const events = IDS.map((id) => event(id));
      await unlessCut(api.publish('orders', events, { durability: 'local' }));
    });
    await api.publish('orders', event('marker'), { durability: 'local' });
    t.strictSame(await idsThroughMarker(api, 'orders'), [...IDS, 'marker']);
  });

  t.test(`a dead letter is stored once after a crash ${title}`, async (t) => {
    const api = await crashAndRestart(t, moment, async (api) => {
      await api.admin('PUT', '/topics/orders_DLQ', {});
      await api.subscribe('worker', 'orders');
      await api.publish(
        'orders',
        IDS.map((id) => event(id)),
      );
      const entries = await api.receive('worker', IDS.length, { ack: false });
      await unlessCut(api.nack(entries, { deadLetter: true }));
    });
    await api.publish('orders', event('marker'));
    const entries = await api.receive('worker', 1, { ack: false });
    t.strictSame(
      entries.map(({ event }) => event.id),
      ['marker'],
      'the dead stay settled',
    );
    await api.nack(entries, { deadLetter: true });
    t.strictSame(await idsThroughMarker(api, 'orders_DLQ'), [...IDS, 'marker']);
  });
}
