import t from 'tap';
import { range } from '../../dist/src/model/collections.js';
import { event } from '../support/api.js';
import { startMesh } from '../support/mesh.js';
import { eventually } from '../support/wait.js';
import { idsOf, rawConnection, requestBytes } from './support.js';

const { api, server } = await startMesh(t);

function liteTopic(on, lite, topic = 'parent') {
  const path = (route, query) =>
    `/events/lite/${route}?${new URLSearchParams({ topic, lite, ...query })}`;
  return {
    path,
    publish: (id, fields) => on.ok('POST', path('publish'), event(id, fields)),
    poll: async (query, options) =>
      idsOf(await on.ok('GET', path('poll', { timeoutMs: 0, ...query }), undefined, options)),
  };
}

t.test('a lite topic is one queue, whatever the keys, and a poll consumes', async (t) => {
  const { path, poll } = liteTopic(api, 'order');
  const publishes = range(50).map((id) =>
    requestBytes('POST', path('publish'), event(id, { partitionkey: `k${id}` })),
  );
  await (await rawConnection(t, server.port)).send(...publishes);
  t.strictSame(await poll({ max: 3 }), ['0', '1', '2']);
  t.strictSame(await poll(), range(50).slice(3).map(String));
  t.strictSame(await poll(), []);
});

t.test('lite topics are apart from each other and from their parent', async (t) => {
  const topics = [liteTopic(api, 'b/c', 'a'), liteTopic(api, 'c', 'a/b'), liteTopic(api, 'c', 'a')];
  for (const [index, { publish }] of topics.entries()) await publish(index);
  for (const [index, { poll }] of topics.entries()) t.strictSame(await poll(), [String(index)]);
  t.strictSame(await api.admin('GET', '/topics'), []);
});

t.test('pollers that compete get each event once', async (t) => {
  const { publish, poll } = liteTopic(api, 'compete');
  const polls = range(10).map(() => poll({ max: 1, timeoutMs: 60_000 }));
  for (const id of range(10)) await publish(id);
  t.strictSame((await Promise.all(polls)).flat().sort(), range(10).map(String));
});

t.test(
  'a retry is dropped, even once its first copy was taken, and so is what expired',
  async (t) => {
    const { publish, poll } = liteTopic(api, 'retries');
    await publish(1);
    await publish(1);
    t.strictSame(await poll(), ['1']);
    await publish(1);
    await publish('expired', { time: '2020-01-01T00:00:00Z', emttl: '1' });
    await publish(1, { data: 'other' });
    t.strictSame(await poll(), ['1']);
  },
);

t.test('a long poll waits for an event, and one that was abandoned takes nothing', async (t) => {
  // With room for one waiting request, a 429 shows that a poll is waiting.
  const { api } = await startMesh(t, { runtime: { limits: { openRequests: 1 } } });
  const { publish, poll } = liteTopic(api, 'long');
  const isWaiting = async () =>
    (await api.request('GET', '/events/poll?clientId=c&timeoutMs=0')).status === 429;
  async function startPoll(options) {
    const polled = eventually(() =>
      poll({ timeoutMs: 60_000 }, options).catch((error) => error.status !== 429 && error),
    );
    await eventually(isWaiting);
    return { polled };
  }

  const first = await startPoll();
  await publish(1);
  t.strictSame(await first.polled, ['1']);

  const hangUp = new AbortController();
  await startPoll({ signal: hangUp.signal });
  hangUp.abort();
  await eventually(async () => !(await isWaiting()));
  await publish(2);
  t.strictSame(await poll(), ['2']);
});

t.test('events, the position and the retry window outlive a restart', async (t) => {
  const before = await startMesh(t);
  const first = liteTopic(before.api, 'l');
  for (const id of [1, 2, 3]) await first.publish(id);
  t.strictSame(await first.poll({ max: 1 }), ['1']);
  await before.server.close();

  const { publish, poll } = liteTopic((await startMesh(t, { data: before.data })).api, 'l');
  for (const id of [1, 3, 4]) await publish(id);
  t.strictSame(await poll(), ['2', '3', '4']);
});

t.test('a frame holds text data as its bytes, and JSON data as it was spelled', async (t) => {
  const { path, publish } = liteTopic(api, 'frames');
  await publish(1, { datacontenttype: 'text/plain', data: 'é "quoted"' });
  await api.ok(
    'POST',
    path('publish'),
    JSON.stringify(event(2, { data: [0] })).replace('[0]', '[1.10]'),
  );
  await publish(3, { ['n'.repeat(70_000)]: 'a name too long for a frame', data: 3 });
  const frames = (await api.ok('GET', path('poll-bytes'))).map((x) => Buffer.from(x, 'base64'));
  const dataOf = (frame) => frame.subarray(-frame.readInt32BE(10)).toString();
  t.strictSame(frames.map(dataOf), ['é "quoted"', '[1.10]', '3']);
});
