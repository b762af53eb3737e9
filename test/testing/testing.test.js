import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { setImmediate as nextPass } from 'node:timers/promises';
import { promisify } from 'node:util';
import { serve } from 'actormesh/agent';
import { connect } from 'actormesh/client';
import t from 'tap';
import { dataOf, gate, numbered, testMeshOf } from '../client/support.js';
import { scratchFolder } from '../support/folders.js';
import { blockOf } from '../support/manual.js';
import { eventually } from '../support/wait.js';

const MINUTE_MS = 60_000;
const DAY_MS = 24 * 60 * MINUTE_MS;
const { mesh, client, api, admin, collect } = await testMeshOf(t, {
  startAt: '2031-03-28T12:00:00Z',
  handlerWaitMs: 300,
  settings: { security: { gate: { egressAllow: ['127.0.0.1'] } } },
});

t.test('each occurrence of a schedule is handled at its time', async (t) => {
  const handledAt = [];
  await client.consume({ topic: 'reports' }, async () => {
    await nextPass();
    handledAt.push(new Date(mesh.now()).toISOString().slice(0, 13));
  });
  const timing = { cron: '0 9 * * *', timezone: 'Europe/Berlin' };
  await client.schedules.put('reports', 'daily', { event: numbered(0), ...timing });
  await mesh.advance(3 * DAY_MS);
  t.strictSame(handledAt, ['2031-03-29T08', '2031-03-30T07', '2031-03-31T07']);
  await client.schedules.cancel('reports', 'daily');
});

t.test(
  'idle waits for a chain through other clients, follow-ups, mail and a webhook',
  async (t) => {
    let posts = 0;
    const receiver = createServer((request, response) => {
      request.resume().on('end', () => response.end(String(++posts)));
    });
    await once(receiver.listen(0, '127.0.0.1'), 'listening');
    t.teardown(() => receiver.close().closeAllConnections());
    const url = `http://127.0.0.1:${receiver.address().port}`;
    await api.subscribe('hook', 'chain_DLQ', { webhook: { url } });
    const other = connect({ url: mesh.url });
    await other.consume(
      { topic: 'chain', group: 'chain', maxAttempts: 1 },
      async ({ data }, { emit }) => {
        await nextPass();
        if (data === 6) throw new Error('the end');
        if (data % 2) emit('chain', numbered(data + 1));
        else void other.publish('chain', numbered(data + 1));
      },
    );
    void client.publish('chain', numbered(0));
    await mesh.idle();
    t.equal(posts, 1);
  },
);

t.test('back-offs, deduplication and retention see the time move', async (t) => {
  const attempts = [];
  const options = {
    topic: 'failing',
    group: 'failing',
    backoffMs: 10 * MINUTE_MS,
    maxBackoffMs: DAY_MS,
  };
  await client.consume(options, (_, { attempt }) =>
    Promise.reject(new Error(`${attempts.push(attempt)}`)),
  );
  const event = { ...numbered(0), id: 'same' };
  await admin('PUT', '/topics/brief', { retentionMs: 30 * MINUTE_MS });
  await Promise.all([client.publish('failing', event), client.publish('brief', event)]);
  t.match(await client.publish('brief', event), { duplicate: true });
  await mesh.advance(40 * MINUTE_MS);
  t.strictSame(attempts, [1, 2, 3]);
  t.match(await client.publish('brief', event), { duplicate: false });
  const kept = await collect('brief');
  await mesh.idle();
  t.strictSame(dataOf(kept), [0]);
});

t.test(
  'a handler that runs on keeps its lease, and idle says that it is waiting for it',
  async (t) => {
    const finish = gate(t);
    const attempts = [];
    await client.consume({ topic: 'long' }, (_, { attempt }) => attempts.push(attempt) && finish);
    await client.publish('long', numbered(0));
    await mesh.advance(8 * DAY_MS);
    await t.rejects(
      mesh.idle({ timeoutMs: 100 }),
      /not idle after 100 ms: the consumer of long has not finished 1/,
    );
    finish.open();
    await mesh.advance(MINUTE_MS);
    t.strictSame(attempts, [1]);
  },
);

t.test("an agent keeps its task until the task's deadline", async (t) => {
  const signals = [];
  const options = { url: mesh.url, name: 'slow', mesh: { deadlineMs: 3 * MINUTE_MS } };
  await serve(options, ({ signal }) => signals.push(signal) && once(signal, 'abort'));
  const { taskId } = await api.ok('POST', '/a2a/tasks', { targetAgent: 'slow', message: 'hi' });
  const state = async () => (await api.ok('GET', `/a2a/tasks/${taskId}`)).state;
  await eventually(() => signals.length > 0);
  await mesh.advance(2 * MINUTE_MS);
  t.strictSame([await state(), signals.length, signals[0].aborted], ['WORKING', 1, false]);
  await mesh.advance(2 * MINUTE_MS);
  t.equal(await state(), 'FAILED');
});

t.test("the manual's example passes, ends by itself and leaves nothing behind", async (t) => {
  const folder = scratchFolder();
  const code = blockOf('docs/testing.md', 'node:test');
  const env = { TMPDIR: folder, ACTORMESH_RUNTIME_WORKERS: 'not read' };
  const file = join(scratchFolder(), 'example.mjs');
  writeFileSync(file, code.replace('actormesh/testing', import.meta.resolve('actormesh/testing')));
  const { stdout } = await promisify(execFile)(process.execPath, [file], { env, timeout: 60_000 });
  t.match(stdout, /pass 1\b/);
  t.strictSame(readdirSync(folder), []);
});
