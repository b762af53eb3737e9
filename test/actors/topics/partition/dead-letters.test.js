import t from 'tap';
import { event } from '../../../support/api.js';
import { startMesh } from '../../../support/mesh.js';
import {
  AS_ADMIN,
  attemptsOf,
  idsOf,
  keyed,
  NO_BACKOFF,
  numbered,
  plain,
  scene,
  timeBetween,
} from '../support.js';

const { api } = await startMesh(t);
const resolve = (action, { name }, body) =>
  api.admin('POST', `/dead-letters/${action}?topic=${name}`, body);

async function kill(s, count, clientId = s.name) {
  await api.nack(await api.receive(clientId, count, { ack: false }), { deadLetter: true });
}

t.test('an exhausted event goes to the dead-letter topic, and its key moves on', async (t) => {
  const s = await scene(api, { maxAttempts: 2, ...NO_BACKOFF });
  await s.publish(keyed('a1', 'a2'));
  await api.nack(await s.take());
  await api.nack(await s.take(), { reason: 'no such account' });
  t.strictSame(attemptsOf(await s.take()), ['a2#1']);

  const [{ time, ...entry }] = await s.dead(1);
  t.strictSame(entry, {
    id: '0-0',
    event: keyed('a1')[0],
    origin: { topic: s.name, partition: 0, offset: 0 },
    subscriptionId: s.id,
    attempts: 2,
    reason: 'no such account',
  });
  t.equal(new Date(time).toISOString(), time);
  await api.subscribe('watcher', `${s.name}_DLQ`);
  t.strictSame((await api.receive('watcher', 1))[0].event, {
    ...keyed('a1')[0],
    dlqreason: 'no such account',
    dlqattempts: 2,
    dlqsubscription: s.id,
  });
});

t.test('any text will do as a reason', async (t) => {
  const s = await scene(api);
  const reasons = ['', 'Error: boom\n    at line\u00001', `${'x'.repeat(511)}😀`, '\ud800'];
  await s.publish(numbered(reasons.length));
  for (const [index, entry] of (await s.take()).entries()) {
    await api.nack(entry, { deadLetter: true, reason: reasons[index] });
  }
  t.strictSame(idsOf(await s.dead(4)), ['0', '1', '2', '3']);
});

t.test('events of the full 1 MiB die, and come back, whole', async (t) => {
  const s = await scene(api);
  const padding = 1024 * 1024 - JSON.stringify(event('a', { data: '' })).length;
  const events = ['a', 'b', 'c'].map((id) => event(id, { data: id.repeat(padding) }));
  const sameAsPublished = (entries) =>
    JSON.stringify(entries.map(({ event }) => event)) === JSON.stringify(events);
  for (const each of events) await s.publish(each);
  await kill(s, 3);
  t.ok(sameAsPublished(await s.dead(3)));
  await resolve('replay', s, {});
  t.ok(sameAsPublished(await s.receive(3)));
});

t.test('browsing pages through the entries, oldest first', async (t) => {
  const s = await scene(api);
  await s.publish(numbered(7));
  await kill(s, 7);
  await resolve('discard', s, { entries: [(await s.dead(7))[3].id] });
  const pages = [await s.deadLetters({ max: 2 })];
  while (pages.at(-1).next) pages.push(await s.deadLetters({ max: 2, cursor: pages.at(-1).next }));
  t.strictSame(
    pages.map(({ entries }) => idsOf(entries).join('')),
    ['01', '24', '56'],
  );
});

t.test('a replay brings the original bytes, with fresh attempts, only to who failed', async (t) => {
  const s = await scene(api, { maxAttempts: 2, ...NO_BACKOFF });
  await api.subscribe('bystander', s.name);
  const text =
    '{"dlqreason":"my own","specversion":"1.0","id":"a","source":"s","type":"t","data":[637831257272814404,1.10]}';
  await s.publish(text);
  await api.receive('bystander', 1);
  await api.nack(await s.take());
  await api.nack(await s.take());
  await s.dead(1);

  t.has(await resolve('replay', s, {}), { replayed: 1, skipped: 0 });
  const replayed = await api.request('GET', `/events/poll?clientId=${s.name}&timeoutMs=30000`);
  t.ok(replayed.text.includes(text));
  t.strictSame(attemptsOf(replayed.body), ['a#1']);
  t.has(await resolve('replay', s, {}), { replayed: 0 });
  await s.publish(event('marker'));
  t.strictSame(idsOf(await api.receive('bystander', 1)), ['marker']);

  await api.nack(replayed.body, { deadLetter: true });
  t.has(await s.dead(1), [{ id: '0-1', event: { id: 'a' } }], 'it can die again');
});

t.test('a replay leaves the entries of a subscription that is gone', async (t) => {
  const s = await scene(api);
  await s.publish(plain('a'));
  await kill(s, 1);
  await s.dead(1);
  await s.admin('DELETE');
  t.has(await resolve('replay', s, {}), { replayed: 0, skipped: 1 });
  t.equal((await s.deadLetters()).entries.length, 1);
});

/** The entries are: 0 and 1 of the scene's own subscription, then after `time`, 2 and 3 of another. */
async function twoKinds() {
  const s = await scene(api);
  await s.publish(plain('0', '1'));
  await kill(s, 2);
  await s.dead(2);
  const time = await timeBetween();
  await api.ok('POST', '/events/unsubscribe', { clientId: s.name });
  const other = await api.subscribe(s.name, s.name, { group: 'other', from: 'latest' });
  await s.publish(plain('2', '3'));
  await kill(s, 2);
  await s.dead(4);
  await api.subscribe(s.name, s.name, { group: s.name, filters: [], update: true });
  await s.admin('POST', '/seek', { to: 'latest' });
  return { s, time, other };
}

const SELECTORS = {
  entries: [() => ({ entries: ['0-1', '0-3', '0-99'] }), '13'],
  subscriptionId: [({ other }) => ({ subscriptionId: other }), '23'],
  from: [({ time }) => ({ from: time }), '23'],
  to: [({ time }) => ({ to: time }), '01'],
  'two fields at once': [({ time }) => ({ to: time, entries: ['0-1', '0-2'] }), '1'],
  all: [() => ({ all: true }), '0123'],
};

for (const [name, [selectorOf, chosen]] of Object.entries(SELECTORS)) {
  t.test(`replay and discard select by ${name}`, async (t) => {
    const rest = [...'0123'].filter((id) => !chosen.includes(id));
    for (const [action, field] of [
      ['discard', 'discarded'],
      ['replay', 'replayed'],
    ]) {
      const made = await twoKinds();
      const { s } = made;
      t.has(await resolve(action, s, selectorOf(made)), { [field]: chosen.length });
      t.strictSame(idsOf((await s.deadLetters()).entries), rest);
      const arrived = action === 'replay' ? await s.receive(chosen.length) : await s.peek();
      t.equal(idsOf(arrived).sort().join(''), action === 'replay' ? chosen : '');
    }
  });
}

t.test('browsing narrows the same way, and a discard must say what it means', async (t) => {
  const { s, time, other } = await twoKinds();
  t.strictSame(idsOf((await s.deadLetters({ subscriptionId: other })).entries), ['2', '3']);
  t.strictSame(idsOf((await s.deadLetters({ to: time })).entries), ['0', '1']);
  t.has(await api.request('POST', `/admin/dead-letters/discard?topic=${s.name}`, {}, AS_ADMIN), {
    status: 400,
  });
});
