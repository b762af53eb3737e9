import t from 'tap';
import { scrape } from '../../../observability/support.js';
import { event } from '../../../support/api.js';
import { clockAhead } from '../../../support/clock.js';
import { startMesh } from '../../../support/mesh.js';
import { spawnMesh } from '../../../support/process.js';
import { eventually } from '../../../support/wait.js';
import { HOUR_MS, idsOf, numbered, scene, sceneOn } from '../support.js';

const DAY_MS = 24 * HOUR_MS;
const logOf = async (api, topic) => (await api.admin('GET', `/topics/${topic}`)).logs[0];
const trimmedTo = (api, topic, offset) =>
  eventually(async () => (await logOf(api, topic)).firstOffset === offset, `a trim to ${offset}`);

/** Each in a record of its own, which is what a trim removes. */
async function publishEach(s, ids) {
  for (const id of ids) await s.publish(event(id));
}

async function deadLetterEach(api, s, ids) {
  for (const [index, id] of ids.entries()) {
    await s.publish(event(id));
    await api.nack(await s.take(1), { deadLetter: true, reason: `bad ${id}` });
    await s.dead(index + 1);
  }
}

t.test('eight days on', async (t) => {
  const { api: before, server, data } = await startMesh(t);
  const unread = await scene(before);
  await unread.publish(numbered(20));
  const partly = await scene(before, { ordering: 'none' });
  await publishEach(partly, ['acked', 'open', 'acked too']);
  const [first, , third] = await partly.receive(3, { ack: false });
  await before.ack([first, third]);
  const limited = await scene(before, {}, { retentionMs: 7 * DAY_MS });
  await limited.publish(numbered(20));
  const dying = await scene(before);
  await deadLetterEach(before, dying, ['a', 'b', 'c']);
  await before.admin('PUT', '/topics/unheard', { partitions: 1 });
  await before.publish('unheard', numbered(5));
  await server.close();

  const later = await spawnMesh(t, { data, nodeArgs: clockAhead(8 * DAY_MS) });
  const { api } = later;

  await t.test('what no subscription wants is gone', async (t) => {
    await trimmedTo(api, 'unheard', 5);
    t.has(await logOf(api, 'unheard'), { bytes: 0 });
  });

  await t.test('unread events are delivered, and removed once they are acked', async (t) => {
    const s = sceneOn(api, unread);
    t.has(await s.admin('GET'), {
      backlog: 20,
      lostToRetention: 0,
      retainedBytes: (await logOf(api, s.name)).bytes,
    });
    t.strictSame(
      idsOf(await s.receive(20)),
      numbered(20).map(({ id }) => id),
    );
    await trimmedTo(api, s.name, 20);
    t.has(await s.admin('GET'), { backlog: 0, lostToRetention: 0, retainedBytes: 0 });
  });

  await t.test('the log is kept from the first unsettled event on', async (t) => {
    const s = sceneOn(api, partly);
    await trimmedTo(api, s.name, 1);
    t.has(await s.admin('GET'), { backlog: 1, lostToRetention: 0, deadLettered: 0 });
    await s.admin('DELETE');
    await trimmedTo(api, s.name, 3);
  });

  await t.test('a limit of the same length is hard, and loud', async (t) => {
    const s = sceneOn(api, limited);
    await s.reported({ backlog: 0, lostToRetention: 20 });
    const series = `actormesh_retention_lost_events_total{tenant="default",topic="${s.name}"}`;
    t.equal(await eventually(async () => (await scrape(api)).get(series)), 20);
    const line = await eventually(() => later.stderr.split('\n').find((own) => own.includes(s.id)));
    t.has(JSON.parse(line), { level: 50, topic: s.name, count: 20 });
  });

  await t.test('dead letters stay until they are resolved, and trace finds them', async (t) => {
    const s = sceneOn(api, dying);
    await trimmedTo(api, s.name, 3);
    const entries = await s.dead(3);
    t.strictSame(idsOf(entries), ['a', 'b', 'c']);
    await api.subscribe('bystander', s.name);
    const { events } = await api.admin('GET', '/trace?id=b');
    t.strictSame(events.length, 1);
    t.has(events[0], { topic: s.name, offset: 1, removed: true });
    t.strictSame(events[0].event, event('b'));
    t.has(events[0].subscriptions, [
      { name: s.name, state: 'dead', detail: 'bad b', deadLetterId: entries[1].id },
      { name: 'bystander', state: 'unknown' },
    ]);

    const resolve = (verb, { id }) =>
      api.admin('POST', `/dead-letters/${verb}?topic=${s.name}`, { entries: [id] });
    await resolve('discard', entries[2]);
    await resolve('replay', entries[0]);
    t.strictSame(idsOf(await s.receive(1)), ['a']);
    await trimmedTo(api, `${s.name}_DLQ`, 1);
    t.strictSame(idsOf(await s.dead(1)), ['b']);
    await resolve('discard', entries[1]);
    await trimmedTo(api, `${s.name}_DLQ`, 3);
  });
});

t.test('only a limit on the dead-letter topic itself removes dead letters', async (t) => {
  const topicDefaults = { retentionMs: HOUR_MS, retentionBytes: 1_000_000 };
  const { api, logs } = await startMesh(t, { runtime: { topicDefaults } });
  const s = await scene(api);
  await deadLetterEach(api, s, ['a', 'b', 'c']);
  const topic = `${s.name}_DLQ`;
  t.has(await api.admin('GET', `/topics/${s.name}`), {
    ...topicDefaults,
    retentionIsDefault: false,
  });
  t.has(await api.admin('GET', `/topics/${topic}`), {
    retentionIsDefault: true,
    retentionBytes: null,
  });

  await api.admin('POST', `/dead-letters/discard?topic=${s.name}`, { entries: ['0-1'] });
  await api.admin('PUT', `/topics/${topic}`, { retentionMs: 1 });
  await trimmedTo(api, topic, 3);
  const series = `actormesh_retention_lost_events_total{tenant="default",topic="${topic}"}`;
  t.equal(await eventually(async () => (await scrape(api)).get(series)), 2);
  t.has(await eventually(() => logs.find((log) => log.topic === topic)), { level: 50, count: 2 });
  t.has((await api.admin('GET', '/trace?id=a')).events[0].subscriptions, [
    { state: 'dead', deadLetterId: null },
  ]);

  t.has(await api.admin('PUT', `/topics/${topic}`, { retentionMs: 'default' }), {
    retentionMs: 7 * DAY_MS,
    retentionIsDefault: true,
  });
});
