import t from 'tap';
import { curlAgent, send } from '../../agents/support.js';
import { event } from '../../support/api.js';
import { startMesh } from '../../support/mesh.js';
import { eventually } from '../../support/wait.js';
import { idsOf, scene, sceneOn } from './support.js';

/** Storage that gives `wrong(answer)` to the first call of a method for each log. */
function faultyStorage(method, wrong) {
  const struck = new Set();
  return {
    struck,
    wrapStorage(storage) {
      const real = storage.log[method].bind(storage.log);
      storage.log[method] = async (actor, ...rest) => {
        const answer = await real(actor, ...rest);
        if (struck.has(actor)) return answer;
        struck.add(actor);
        return wrong(answer);
      };
      return storage;
    },
  };
}

const LITE = 'topic=parent&lite=l&timeoutMs=0';
const ABC = ['a', 'b', 'c'];

/** Asks again after a 503, as a client does. */
const insisting = (request) =>
  eventually(() =>
    request().catch((error) => (error.status === 503 ? null : Promise.reject(error))),
  );

for (const [what, wrong] of Object.entries({
  'an empty read': () => [],
  'a read that lacks its first record': (records) => records.slice(1),
  'a record that comes cut short': (records) =>
    records.map((record) => ({ ...record, bytes: record.bytes.subarray(0, 9) })),
  'a read with a hole': (records) => (records.length > 2 ? records.toSpliced(1, 1) : []),
})) {
  t.test(`${what} is an outage, and nothing is skipped`, async (t) => {
    const before = await startMesh(t, { workers: 1 });
    const scenes = {};
    for (const name of ['unread', 'sent', 'tailed', 'searched', 'dead']) {
      scenes[name] = await scene(before.api);
      for (const id of ABC) await scenes[name].publish(event(id));
    }
    await before.api.nack(await scenes.sent.receive(3, { ack: false }), { release: true });
    await before.api.nack(await scenes.dead.receive(3, { ack: false }), { deadLetter: true });
    await scenes.dead.dead(3);
    for (const id of ABC) await before.api.ok('POST', `/events/lite/publish?${LITE}`, event(id));
    await curlAgent(before.api, 'agent');
    await send(before.api, 'agent');
    await before.server.close();

    const storage = faultyStorage('read', wrong);
    const { api } = await startMesh(t, { workers: 1, data: before.data }, storage);
    for (const s of [scenes.unread, scenes.sent].map((old) => sceneOn(api, old))) {
      t.strictSame(idsOf(await insisting(() => s.receive(3))), ABC);
      t.has(await s.admin('GET'), { unreadable: 0 });
    }

    const tailed = await insisting(async () => {
      const tail = await api.sse(`/events/tail?topic=${scenes.tailed.name}&from=earliest`);
      await eventually(() => tail.messages.length >= 3);
      tail.close();
      return tail.messages.map(({ data }) => JSON.parse(data).id);
    });
    t.strictSame(tailed, ABC);

    const found = await insisting(() =>
      api.admin('GET', `/trace?topic=${scenes.searched.name}&id=a`),
    );
    t.equal(found.events.length, 1);
    const { entries } = await insisting(() => sceneOn(api, scenes.dead).deadLetters());
    t.strictSame(idsOf(entries), ABC);
    const polled = await insisting(() => api.ok('GET', `/events/lite/poll?${LITE}`));
    t.strictSame(
      polled.map(({ id }) => id),
      ABC,
    );
    t.has(await insisting(() => api.ok('GET', '/a2a/tasks')), { total: 1 });
    t.ok(storage.struck.size >= 7, 'each of them met the fault');
  });
}

t.test('a seek that finds nothing does not make a subscription start at the end', async (t) => {
  const storage = faultyStorage('seek', () => 2);
  const { api } = await startMesh(t, { workers: 1 }, storage);
  const s = await scene(api);
  await s.publish(event('a'));
  const atMs = Date.now() + 1;
  await eventually(() => Date.now() > atMs);
  await s.publish(event('b'));
  await insisting(() => s.admin('POST', '/seek', { to: new Date(atMs).toISOString() }));
  t.equal(storage.struck.size, 1);
  t.strictSame(idsOf(await s.take()), ['b']);
});
