import { execFile, spawnSync } from 'node:child_process';
import { promisify } from 'node:util';
import { CloudEvent, emitterFor, HTTP, httpTransport, Mode } from 'cloudevents';
import t from 'tap';
import { event } from '../support/api.js';
import { startMesh } from '../support/mesh.js';
import { ALL_BYTES } from './samples.js';
import { idsOf } from './support.js';

const { api } = await startMesh(t, { runtime: { topicDefaults: { partitions: 1 } } });

const needsCurl = { skip: spawnSync('curl', ['--version']).error ? 'curl is absent' : false };

async function curl(path, ...args) {
  const options = ['-sS', '--noproxy', '*', '-w', '\n%{http_code} %{http_version}', ...args];
  const { stdout } = await promisify(execFile)('curl', [...options, api.url + path]);
  const [text, trailer] = stdout.split('\n');
  const [status, version] = trailer.split(' ');
  return { status: Number(status), version, body: JSON.parse(text) };
}

async function isDrained(t, subscriptionId) {
  t.has(await api.admin('GET', `/subscriptions/${subscriptionId}`), { backlog: 0, inFlight: 0 });
}

for (const mode of [Mode.BINARY, Mode.STRUCTURED]) {
  t.test(`the cloudevents SDK in ${mode} mode reaches a group`, async (t) => {
    const common = { source: '/shop', type: 'order.placed', partitionkey: 'customer 7' };
    const sent = [
      new CloudEvent({ ...common, datacontenttype: 'application/json', data: { total: 12.5 } }),
      new CloudEvent({ ...common, datacontenttype: 'image/png', data: new Uint8Array(ALL_BYTES) }),
    ];
    const id = await api.subscribe(`${mode}-1`, mode, { group: 'billing' });
    t.equal(await api.subscribe(`${mode}-2`, mode, { group: 'billing' }), id);
    const emit = emitterFor(httpTransport(`${api.url}/events/publish?topic=${mode}`), { mode });
    for (const one of sent) t.equal(JSON.parse((await emit(one)).body).status, 'accepted');

    const entries = await api.receive(`${mode}-2`, 2);
    const headers = { 'content-type': 'application/cloudevents+json' };
    const read = entries.map(({ event }) => HTTP.toEvent({ headers, body: JSON.stringify(event) }));
    t.strictSame(JSON.parse(JSON.stringify(read)), JSON.parse(JSON.stringify(sent)));
    t.strictSame(await api.poll(`${mode}-1`), [], 'the other member gets nothing');
    await isDrained(t, id);
  });
}

for (const flag of ['--http1.1', '--http2']) {
  t.test(`curl ${flag} with -d publishes, subscribes, polls and acks`, needsCurl, async (t) => {
    const topic = `curl${flag}`;
    const post = (path, body, ...args) => curl(path, flag, '-d', JSON.stringify(body), ...args);
    const publish = `/events/publish?topic=${topic}`;
    const accepted = { status: 202, version: '1.1', body: { status: 'accepted' } };

    t.has(await post(publish, event(1, { data: 'a=b&c d' })), accepted);
    const headers = Object.entries(event(2)).flatMap(([name, v]) => ['-H', `ce-${name}: ${v}`]);
    t.has(await post(publish, { n: 2 }, ...headers, '-H', 'content-type: text/json'), accepted);
    t.has(await post(publish, event(3), '-H', 'transfer-encoding: chunked'), accepted);
    t.has(await post(publish, event(4), '-H', 'expect: 100-continue'), accepted);

    const subscribed = await post('/events/subscribe', { clientId: topic, topic, group: 'g' });
    const { body: entries } = await curl(`/events/poll?clientId=${topic}&timeoutMs=30000`, flag);
    t.strictSame(idsOf(entries), ['1', '2', '3', '4']);
    t.strictSame([entries[0].event.data, entries[1].event.data], ['a=b&c d', { n: 2 }]);
    for (const { deliveryId } of entries) {
      t.strictSame((await post('/events/ack', { deliveryId })).body, { status: 'acked' });
    }
    await isDrained(t, subscribed.body.subscriptionId);
  });
}

t.test('without ce-specversion a body is structured, whatever its content type', async (t) => {
  const types = ['text/plain', 'multipart/form-data', 'json', '', 'application/json;;='];
  for (const type of types) {
    const headers = { 'content-type': type };
    const response = await api.request('POST', '/events/publish?topic=types', event(`as ${type}`), {
      headers,
    });
    t.equal(response.status, 202, `"${type}"`);
  }
});

t.test('a structured body wins over attributes that are repeated as headers', async (t) => {
  const headers = { 'content-type': 'application/cloudevents+json', 'ce-specversion': '1.0' };
  await api.ok('POST', '/events/publish?topic=both', event(1), { headers });
  await api.subscribe('both', 'both');
  t.strictSame((await api.receive('both', 1))[0].event, event(1));
});
