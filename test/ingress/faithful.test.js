import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import t from 'tap';
import { event } from '../support/api.js';
import { startMesh } from '../support/mesh.js';
import { eventually } from '../support/wait.js';
import {
  binaryHeaders,
  conformance,
  conformanceSamples,
  essence,
  HARD_SAMPLES,
  structured,
} from './samples.js';
import { hasTopic, isRefused, meshSocket } from './support.js';

const { api } = await startMesh(t, {
  runtime: { topicDefaults: { partitions: 1 } },
  security: { gate: { egressAllow: ['127.0.0.1'] } },
});

const post = (path, body, headers) => api.ok('POST', `/events/${path}`, body, { headers });
const eventOfEntry = (entry) => /"event":(.*)\}$/s.exec(entry)[1];

const WAYS_IN = {
  structured: (t, topic, sample) => post(`publish?topic=${topic}`, structured(sample)),
  binary: (t, topic, sample) => post(`publish?topic=${topic}`, sample.data, binaryHeaders(sample)),
  batch: (t, topic, sample) => post(`publish-batch?topic=${topic}`, `[\n${structured(sample)}\n]`),
  lines: (t, topic, sample) => post(`publish-batch?topic=${topic}`, `${structured(sample)}\r\n`),
  local: (t, topic, sample) => post(`publish?topic=${topic}&durability=local`, structured(sample)),
  socket: async (t, topic, sample) =>
    (await meshSocket(t, api)).ask({ type: 'publish', topic }, [structured(sample)]),
};

/** Each resolves to the text of the topic's first events. */
const WAYS_OUT = {
  async poll(t, topic, clientId, count) {
    await api.subscribe(clientId, topic);
    const texts = [];
    while (texts.length < count) {
      const path = `/events/poll?clientId=${clientId}&max=1&timeoutMs=30000`;
      texts.push(eventOfEntry((await api.request('GET', path)).text.slice(1, -1)));
    }
    return texts;
  },
  async sse(t, topic, clientId, count) {
    await api.subscribe(clientId, topic);
    const { messages, close } = await api.sse(`/events/stream?clientId=${clientId}`);
    t.teardown(close);
    return (await filled(messages, count)).map(({ data }) => eventOfEntry(data));
  },
  async plainSocket(t, topic, clientId, count) {
    await api.subscribe(clientId, topic);
    const socket = await api.socket(`/events/stream?clientId=${clientId}`);
    t.teardown(() => socket.terminate());
    return (await filled(socket.messages, count)).map(eventOfEntry);
  },
  async meshSocket(t, topic, clientId, count) {
    await api.subscribe(clientId, topic);
    const connection = await meshSocket(t, api, clientId);
    await connection.ask({ type: 'credit', window: 100 });
    return (await connection.received(count)).map(({ text }) => text);
  },
  async tail(t, topic, clientId, count) {
    const { messages, close } = await api.sse(`/events/tail?topic=${topic}&from=earliest`);
    t.teardown(close);
    return (await filled(messages, count)).map(({ data }) => data);
  },
  async webhook(t, topic, clientId, count) {
    const bodies = [];
    const endpoint = createServer(async (request, response) => {
      bodies.push(await text(request));
      response.end();
    });
    await once(endpoint.listen(0, '127.0.0.1'), 'listening');
    const webhook = { url: `http://127.0.0.1:${endpoint.address().port}/`, maxConcurrency: 1 };
    const id = await api.subscribe(clientId, topic, { webhook, from: 'earliest' });
    await filled(bodies, count);
    await api.admin('DELETE', `/subscriptions/${id}`);
    endpoint.close().closeAllConnections();
    return bodies;
  },
};

const filled = (list, count) => eventually(() => list.length >= count && list, `${count} events`);

async function comesOutEqual(t, name, samples) {
  // An event that equals the one before it is a retry, and is stored once.
  const expected = [...new Set(samples.map(structured))].map(essence);

  for (const [wayIn, publish] of Object.entries(WAYS_IN)) {
    const topic = `${name}-${wayIn}`;
    for (const sample of samples) await publish(t, topic, sample);
    for (const [wayOut, read] of Object.entries(WAYS_OUT)) {
      const texts = await read(t, topic, `${topic}-${wayOut}`, expected.length);
      t.strictSame(texts.map(essence), expected, `${wayIn} to ${wayOut}`);
    }
  }

  for (const [index, sample] of samples.entries()) {
    const wanted = essence(structured(sample));
    const modes = {
      structured: [structured(sample)],
      binary: [sample.data, binaryHeaders(sample)],
    };
    for (const [mode, sent] of Object.entries(modes)) {
      const query = `topic=${name}&lite=${mode}-${index}`;
      await post(`lite/publish?${query}`, ...sent);
      const polled = await api.request('GET', `/events/lite/poll?${query}`);
      t.strictSame(essence(polled.text.slice(1, -1)), wanted, `${index}: ${mode} through lite`);
    }

    await api.subscribe(name, name);
    const asked = api.request('POST', `/events/request?topic=${name}`, event(index));
    const [{ event: request }] = await api.receive(name, 1);
    const reply = `{"correlationId":"${request.emcorrelationid}","event":${structured(sample)}}`;
    await post('reply', reply);
    t.strictSame(essence((await asked).text), wanted, `${index}: as a reply`);
  }
}

t.test('number spelling, every byte value and odd attributes survive every transport', (t) =>
  comesOutEqual(t, 'hard', HARD_SAMPLES),
);

t.test('the 1.0 conformance events survive every transport', conformance, async (t) => {
  const samples = conformanceSamples('v1.0/v1_minimum.yaml', 'v1.yaml');
  t.equal(samples.length, 8);
  await comesOutEqual(t, 'conformance', samples);
});

t.test('the 0.3 conformance events are refused for their version', conformance, async (t) => {
  const samples = conformanceSamples('v0.3/v03_minimum.yaml', 'v03.yaml');
  t.equal(samples.length, 7);
  const path = '/events/publish?topic=old';
  for (const sample of samples) {
    for (const response of [
      await api.request('POST', path, structured(sample)),
      await api.request('POST', path, sample.data, { headers: binaryHeaders(sample) }),
    ]) {
      isRefused(t, response, 400, 'INVALID_EVENT', /"0\.3" is not supported; only "1\.0" is/);
    }
  }
  t.notOk(await hasTopic(api, 'old'));
});

t.test('an indented event becomes one line, and its extensions keep their types', async (t) => {
  const sent = event(1, { count: 7, urgent: true, data: { text: 'two\nlines  here' } });
  await post('publish?topic=indented', JSON.stringify(sent, null, 2));
  t.strictSame(await WAYS_OUT.sse(t, 'indented', 'indented', 1), [JSON.stringify(sent)]);
});
