import { once } from 'node:events';
import { createServer } from 'node:http';
import { connect } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { fileURLToPath } from 'node:url';
import grpc from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import { startMesh } from '../../support/mesh.js';
import { eventually } from '../../support/wait.js';

// Clients written from EventMesh's wire formats. They share no code with the adapters.
// With `tls: {ca, cert?, key?}` beside the server's port, they use TLS.

export const PROTO_FOLDER = fileURLToPath(new URL('../../../proto/', import.meta.url));

/** A mesh with all three adapters, whose webhooks may call loopback. */
export function startWithAdapters(t, { runtime, gate, ...options } = {}, parts) {
  const security = { gate: { egressAllow: ['127.0.0.1'], ...gate } };
  const adapters = { tcpPort: 0, grpcPort: 0, legacyHttp: true };
  return startMesh(t, { workers: 1, ...adapters, runtime, security, ...options }, parts);
}

export const item = (topic, mode = 'CLUSTERING', type = 'ASYNC') => ({ topic, mode, type });

/** Resolves to the list, once it has so many entries. */
export const filled = (list, count) =>
  eventually(() => list.length >= count && list, `${count} entries`);

export async function subscriptionTo(api, topic) {
  const { subscriptionId } = (await api.admin('GET', '/subscriptions')).find(
    (each) => each.topic === topic,
  );
  return api.admin('GET', `/subscriptions/${subscriptionId}`);
}

export const drained = (api, topic) =>
  eventually(async () => (await subscriptionTo(api, topic)).backlog === 0, `the acks of ${topic}`);

/** `overhead` is what the length counts besides the header and the body. */
export function frameBytes(header, body = '', overhead = 13) {
  const [head, rest] = [header, body].map((part) =>
    Buffer.from(typeof part === 'string' ? part : JSON.stringify(part)),
  );
  const lengths = Buffer.alloc(8);
  lengths.writeUInt32BE(overhead + head.length + rest.length);
  lengths.writeUInt32BE(head.length, 4);
  return Buffer.concat([Buffer.from('EventMesh0000'), lengths, head, rest]);
}

export const userAgent = (more) => ({ version: '2.0', group: 'g', purpose: 'sub', ...more });

/** A connection that has not said hello. `pushes` grows with each `{cmd, seq, body, …}` it is sent. */
export async function tcpSocket(t, { tcpPort, tls }, overhead = 13) {
  const socket = (tls ? connectTls : connect)({
    host: '127.0.0.1',
    port: tcpPort,
    noDelay: true,
    ...tls,
  });
  t.teardown(() => socket.destroy());
  await once(socket, tls ? 'secureConnect' : 'connect');
  const waiting = new Map();
  let unread = Buffer.alloc(0);
  let lastSeq = 1e9;
  const client = {
    socket,
    frames: [],
    pushes: [],
    acksAll: false,
    closed: new Promise((resolve) => socket.once('close', resolve)),
    send(cmd, body, { protocoltype, seq = String(++lastSeq) } = {}) {
      const properties = protocoltype
        ? { protocoltype, protocolversion: '1.0', protocoldesc: 'tcp' }
        : {};
      socket.write(frameBytes({ cmd, code: 0, seq, properties }, body, overhead));
      return seq;
    },
    ask: (...args) => new Promise((resolve) => waiting.set(client.send(...args), resolve)),
    ack: ({ cmd, seq, text }) => client.send(`${cmd}_ACK`, JSON.stringify(text), { seq }),
    publish: (topic, body, more) =>
      client.ask(
        'ASYNC_MESSAGE_TO_SERVER',
        { topic, body, ...more },
        { protocoltype: 'eventmeshmessage' },
      ),
    async listen(...topicList) {
      const { code, desc } = await client.ask('SUBSCRIBE_REQUEST', { topicList });
      if (code !== 0) throw new Error(desc);
      await client.ask('LISTEN_REQUEST');
      return client;
    },
  };
  socket
    .on('error', () => {})
    .on('data', (chunk) => {
      unread = Buffer.concat([unread, chunk]);
      for (
        let end;
        unread.length >= 21 && unread.length >= (end = 21 + unread.readUInt32BE(13) - overhead);
      ) {
        const bodyStart = 21 + unread.readUInt32BE(17);
        const text = unread.toString('utf8', bodyStart, end);
        const frame = {
          ...JSON.parse(unread.subarray(21, bodyStart)),
          text,
          body: text && JSON.parse(text),
        };
        unread = unread.subarray(end);
        client.frames.push(frame);
        waiting.get(frame.seq)?.(frame);
        if (!/^(?:ASYNC_MESSAGE|BROADCAST_MESSAGE|REQUEST)_TO_CLIENT$/.test(frame.cmd)) continue;
        client.pushes.push(frame);
        if (client.acksAll) client.ack(frame);
      }
    });
  return client;
}

export async function tcpClient(t, server, { overhead, acksAll = true, ...agent } = {}) {
  const client = await tcpSocket(t, server, overhead);
  client.acksAll = acksAll;
  client.hello = await client.ask('HELLO_REQUEST', userAgent(agent));
  return client;
}

/** A request in the code style. Fields that are not text go as JSON. */
export async function postForm({ url }, code, fields, headers) {
  const texts = Object.entries(fields).map(([name, value]) => [
    name,
    typeof value === 'string' ? value : JSON.stringify(value),
  ]);
  const response = await fetch(url, {
    method: 'POST',
    headers: { code, ...headers },
    body: new URLSearchParams(texts),
  });
  if (response.status !== 200) throw new Error(`status ${response.status}`);
  return response.json();
}

/** A subscriber's URL. `pushes` grows with each `{headers, text, form}`; `answer` gives the response's body. */
export async function receiver(t, answer = () => '{"retCode":1}') {
  const pushes = [];
  const server = createServer(async (request, response) => {
    const text = Buffer.concat(await request.toArray()).toString();
    const push = {
      headers: request.headers,
      text,
      form: Object.fromEntries(new URLSearchParams(text)),
    };
    pushes.push(push);
    response.end(answer(push));
  });
  const stop = () => server.close().closeAllConnections();
  t.teardown(stop);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return { url: `http://127.0.0.1:${server.address().port}/hook`, pushes, stop };
}

const SCHEMAS = {
  A: ['eventmesh-cloudevents.proto', 'org.apache.eventmesh.cloudevents.v1'],
  B: ['eventmesh-messages.proto', 'eventmesh.common.protocol.grpc'],
};

/** One connection. `call` takes a method's name, and `raw` bytes that are encoded already. */
export function grpcClient(t, { grpcPort, tls }, schema) {
  const [file, packageName] = SCHEMAS[schema];
  const definitions = loadSync(PROTO_FOLDER + file, { longs: Number, enums: String });
  const methods = Object.assign(
    {},
    ...['Publisher', 'Consumer', 'Heartbeat'].map(
      (name) => definitions[`${packageName}.${name}Service`],
    ),
  );
  const credentials = tls
    ? grpc.credentials.createSsl(tls.ca, tls.key, tls.cert)
    : grpc.credentials.createInsecure();
  const client = new grpc.Client(`127.0.0.1:${grpcPort}`, credentials, {
    'grpc.use_local_subchannel_pool': 1,
    'grpc.enable_http_proxy': 0,
  });
  t.teardown(() => client.close());
  const unary = (...args) =>
    new Promise((resolve, reject) =>
      client.makeUnaryRequest(...args, (error, value) => (error ? reject(error) : resolve(value))),
    );
  return {
    call(name, request) {
      const { path, requestSerialize, responseDeserialize } = methods[name];
      return unary(path, requestSerialize, responseDeserialize, request);
    },
    raw: (path, bytes) =>
      unary(
        path,
        (same) => same,
        (same) => same,
        bytes,
      ),
    /** Resolves after the first status. `pushes` grows with each later message. */
    async stream(subscription) {
      const { path, requestSerialize, responseDeserialize } = methods.subscribeStream;
      const call = client.makeBidiStreamRequest(path, requestSerialize, responseDeserialize);
      t.teardown(() => call.cancel());
      const pushes = [];
      const ended = new Promise((resolve) => call.once('status', resolve));
      call.on('error', () => {}).on('data', (message) => pushes.push(message));
      call.write(subscription);
      await filled(pushes, 1);
      return { call, status: pushes.shift(), pushes, ended };
    },
  };
}

/** A CloudEvent of schema A, whose attributes are all strings. */
export function protoEvent(attributes, textData, more) {
  const values = Object.entries(attributes).map(([name, ceString]) => [name, { ceString }]);
  return {
    id: 'same',
    source: '/',
    specVersion: '1.0',
    type: 't',
    attributes: Object.fromEntries(values),
    textData,
    ...more,
  };
}

export const protoSubscription = (items, attributes) =>
  protoEvent({ consumergroup: 'g', ...attributes }, JSON.stringify(items));

export const codeOf = (response) =>
  Number(response.respCode ?? response.attributes.statuscode.ceString);
