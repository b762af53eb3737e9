import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import t from 'tap';
import { filled, item, PROTO_FOLDER, startWithAdapters } from '../ingress/eventmesh/support.js';
import { event } from '../support/api.js';
import { requireProgram } from './support.js';

// No release of EventMesh's Go SDK is tried. grpcurl is built on the same gRPC library as that is.

const grpcurl = requireProgram(t, 'grpcurl');
const { server, api } = await startWithAdapters(t);
const header = { language: 'GO', protocolType: 'eventmeshmessage', password: 'go-secret' };

const SCHEMAS = {
  A: ['eventmesh-cloudevents.proto', 'org.apache.eventmesh.cloudevents.v1'],
  B: ['eventmesh-messages.proto', 'eventmesh.common.protocol.grpc'],
};

function start(schema, method) {
  const [file, packageName] = SCHEMAS[schema];
  const flags = [
    '-plaintext',
    '-max-time',
    '60',
    '-import-path',
    PROTO_FOLDER,
    '-proto',
    file,
    '-d',
    '@',
  ];
  const running = promisify(execFile)(
    grpcurl,
    [...flags, `127.0.0.1:${server.grpcPort}`, `${packageName}.${method}`],
    { env: {} },
  );
  const messages = [];
  let unread = '';
  running.child.stdout.on('data', (chunk) => {
    const texts = (unread + chunk).split(/(?<=^\}|^\{\})\n/m);
    unread = texts.pop();
    messages.push(...texts.map((text) => JSON.parse(text)));
  });
  const { stdin } = running.child;
  return {
    messages,
    send: (message) => stdin.write(JSON.stringify(message)),
    end: () => (stdin.end(), running),
  };
}

async function call(schema, method, request) {
  const { messages, send, end } = start(schema, method);
  send(request);
  await end();
  return messages[0];
}

t.test(
  'schema B: a stream gets a publish, a batch and an event, and answers a request',
  async (t) => {
    const stream = start('B', 'ConsumerService/subscribeStream');
    const subscription = {
      header,
      consumerGroup: 'g',
      subscriptionItems: [item('b', 'CLUSTERING', 'SYNC')],
    };
    stream.send(subscription);
    t.match(JSON.parse((await filled(stream.messages, 1))[0].content), { respCode: '0' });

    const message = { header, topic: 'b', content: 'one', ttl: '30', seqNum: '1', uniqueId: '1' };
    const OK = { respCode: '0', respMsg: 'success' };
    t.match(await call('B', 'PublisherService/publish', message), OK);
    t.match(
      await call('B', 'PublisherService/batchPublish', {
        header,
        topic: 'b',
        messageItem: [{ content: 'two' }],
      }),
      OK,
    );
    t.match(
      await call('B', 'HeartbeatService/heartbeat', {
        header,
        clientType: 'SUB',
        heartbeatItems: [{ topic: 'b' }],
      }),
      OK,
    );
    await api.publish('b', event(1, { data: { n: 3 } }));
    const pushes = (await filled(stream.messages, 4)).slice(1);
    t.strictSame(pushes.map(({ content }) => content).sort(), ['one', 'two', '{"n":3}']);
    t.notMatch(JSON.stringify(stream.messages), 'go-secret');

    const asking = call('B', 'PublisherService/requestReply', { ...message, content: 'ping' });
    const request = (await filled(stream.messages, 5))[4];
    stream.send({
      header: request.header,
      reply: { topic: 'b', content: 'pong', properties: request.properties },
    });
    t.match(await asking, { topic: 'b', content: 'pong' });
    await t.resolves(stream.end(), 'the stream ends with the status OK');
  },
);

t.test('schema A: the one-way calls, which the Java SDK lacks', async (t) => {
  await api.subscribe('a', 'a');
  const message = {
    id: '1',
    source: '/',
    type: 't',
    specVersion: '1.0',
    attributes: { subject: { ceString: 'a' } },
    binaryData: '/wA=',
  };
  t.strictSame(await call('A', 'PublisherService/publishOneWay', message), {});
  t.strictSame(await call('A', 'PublisherService/batchPublishOneWay', { events: [message] }), {});
  const stored = { event: { id: '1', data_base64: '/wA=' } };
  t.match(await api.receive('a', 2), [stored, stored]);
});
