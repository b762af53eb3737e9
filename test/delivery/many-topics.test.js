import { once } from 'node:events';
import { createServer } from 'node:http';
import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { MeshError } from '../../dist/src/model/errors.js';
import { attemptsOf, connect, idsOf, NO_BACKOFF } from '../actors/topics/support.js';
import { ADMIN_TOKEN, event } from '../support/api.js';
import { startMesh } from '../support/mesh.js';
import { interceptWrites } from '../support/storage.js';
import { eventually } from '../support/wait.js';

// More partitions than a consumer parks pulls at, and far more than stay in memory.
const TOPICS = range(3).map((index) => `many/${index}`);
const PARTITIONS = 90;
const IDLE_ACTORS = 8;

let starts = 0;
let losesNextConfirmation = false;
const wrapStorage = (storage) =>
  interceptWrites(storage, async ({ name, args }, write) => {
    if (name === 'state.claim' && args[0].actor.startsWith('partition/')) starts += 1;
    const result = await write();
    if (name !== 'log.append' || !losesNextConfirmation) return result;
    losesNextConfirmation = false;
    throw new MeshError('UNAVAILABLE', 'the outcome is unknown');
  });
const { api } = await startMesh(
  t,
  {
    workers: 1,
    runtime: { idleActors: IDLE_ACTORS },
    security: { gate: { egressAllow: ['127.0.0.1'] } },
  },
  { wrapStorage },
);

const define = (topic, partitions) =>
  api.admin('PUT', `/topics/${encodeURIComponent(topic)}`, { partitions });
for (const topic of TOPICS) await define(topic, PARTITIONS);

async function metric(name) {
  const headers = { authorization: `Bearer ${ADMIN_TOKEN}` };
  const text = await (await fetch(`${api.url}/metrics`, { headers })).text();
  return Number(new RegExp(`^actormesh_${name}\\b.* (\\d+)$`, 'm').exec(text)?.[1]);
}

/** A new consumer asks each partition once. Only those that were in memory need not start. */
async function untilAllAreAsked(begin) {
  const atLeast = starts + TOPICS.length * PARTITIONS - IDLE_ACTORS;
  const result = await begin();
  await eventually(() => starts >= atLeast, 'every partition to be asked');
  return result;
}

await api.publish(TOPICS[0], event('old'));
const id = await api.subscribe('stream', 'many/+', NO_BACKOFF);
const admin = (path, body) => api.admin('POST', `/subscriptions/${id}/${path}`, body);
const stream = await untilAllAreAsked(() => connect(t, api, 'SSE', 'stream'));

async function next(count = 1) {
  return (await stream.received(count)).splice(0);
}

t.test('a connected consumer keeps no partition in memory, and misses nothing', async (t) => {
  const old = await next();
  t.strictSame(idsOf(old), ['old']);
  await api.ack(old);
  // This goes through them all once more, behind the consumer.
  await metric('subscription_backlog');

  const before = starts;
  await Promise.all(TOPICS.map((topic) => api.publish(topic, event(topic))));
  const entries = await next(TOPICS.length);
  t.strictSame(idsOf(entries).sort(), TOPICS);
  t.ok(starts > before && starts <= before + TOPICS.length, `${starts - before} started`);
  await api.ack(entries);
});

t.test('a topic that comes later is read, and starts no other', async (t) => {
  const before = starts;
  await define('many/late', 1);
  await api.publish('many/late', event('late'));
  const entries = await next();
  t.strictSame([idsOf(entries), starts - before], [['late'], 1]);
  await api.ack(entries);
});

t.test('an event that was put off comes again, though nothing is appended', async (t) => {
  await api.publish(TOPICS[1], event('again'));
  await api.nack(await next(), { delayMs: 50 });
  const entries = await next();
  t.strictSame(attemptsOf(entries), ['again#2']);
  await api.ack(entries);
});

t.test('an append whose commit seemed to fail is delivered', async (t) => {
  losesNextConfirmation = true;
  await t.rejects(api.publish(TOPICS[2], event('unsure')));
  const entries = await next();
  t.strictSame(idsOf(entries), ['unsure']);
  await api.ack(entries);
});

t.test('a scrape asks only the partitions that have changed', async (t) => {
  t.equal(await metric('subscription_backlog'), 0);
  const before = starts;
  await api.publish(TOPICS[0], event('counted'));
  const entries = await next();
  t.equal(await metric('subscription_backlog'), 1);
  await api.ack(entries);
  t.equal(await metric('subscription_backlog'), 0);
  t.ok(starts - before <= 1, `${starts - before} started`);
  t.ok((await metric('evicted_actors_total')) > PARTITIONS);
});

t.test(
  'what was published during a pause comes after it, and a seek brings all again',
  async (t) => {
    await admin('pause');
    await api.publish(TOPICS[1], event('paused'));
    await admin('resume');
    const entries = await next();
    t.strictSame(idsOf(entries), ['paused']);
    await api.ack(entries);

    await admin('seek', { to: 'earliest' });
    const all = ['again', 'counted', 'late', ...TOPICS, 'old', 'paused', 'unsure'];
    t.strictSame(idsOf(await next(all.length)).sort(), all);
  },
);

t.test('a poll and a webhook with a filter get theirs too', async (t) => {
  stream.drop();
  const posted = [];
  const receiver = createServer(async (request, response) => {
    posted.push(`${Buffer.concat(await request.toArray())}${JSON.stringify(request.headers)}`);
    response.end();
  });
  t.teardown(() => receiver.close().closeAllConnections());
  await once(receiver.listen(0, '127.0.0.1'), 'listening');
  const webhook = { url: `http://127.0.0.1:${receiver.address().port}` };
  const filters = [{ exact: { type: 'wanted' } }];
  await api.subscribe('poll', 'many/+', { filters });
  await untilAllAreAsked(() => api.poll('poll', { timeoutMs: 0 }));
  await api.subscribe('hook', 'many/+', { webhook, filters });

  const keyed = (id, type) => event(id, { type, partitionkey: 'one partition' });
  await api.publish(TOPICS[2], keyed('first', 'unwanted'));
  await api.publish(TOPICS[2], keyed('second', 'wanted'));
  t.strictSame(idsOf(await api.receive('poll', 1)), ['second']);
  await eventually(() => posted.length > 0);
  t.match(posted, ['second']);
});
