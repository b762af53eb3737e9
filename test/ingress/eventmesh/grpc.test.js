import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import t from 'tap';
import { range } from '../../../dist/src/lib/collections.js';
import { event } from '../../support/api.js';
import { eventually } from '../../support/wait.js';
import {
  codeOf,
  drained,
  filled,
  grpcClient,
  item,
  protoEvent,
  protoSubscription,
  receiver,
  startWithAdapters,
  subscriptionTo,
} from './support.js';

const { server, api } = await startWithAdapters(t);
const [a, b] = [grpcClient(t, server, 'A'), grpcClient(t, server, 'B')];
const GO = { language: 'GO', protocolType: 'eventmeshmessage' };
const eventsOf = async (topic, count) => {
  await api.subscribe(topic, topic);
  return (await api.receive(topic, count)).map(({ event }) => event);
};

/** A short length-delimited field, so that these bytes owe nothing to our .proto files. */
const field = (number, ...parts) => {
  const bytes = Buffer.concat(parts.map((part) => Buffer.from(part)));
  return Buffer.concat([Buffer.of((number << 3) | 2, bytes.length), bytes]);
};
const fields = (values) =>
  Buffer.concat(Object.entries(values).map(([number, value]) => field(Number(number), value)));

t.test('schema B, in literal bytes: publish, batch, request, webhook and heartbeat', async (t) => {
  const call = async (method, values) =>
    (await b.raw(`/eventmesh.common.protocol.grpc.${method}`, fields(values))).toString('latin1');
  const SUCCESS = /^\n.0..success/s;
  const header = fields({ 1: 'prod', 6: 'shop', 8: 'secret', 9: 'GO', 10: 'eventmeshmessage' });
  const colour = fields({ 1: 'colour', 2: 'red' });
  const hook = await receiver(t);
  const subscription = {
    1: header,
    2: 'g',
    3: Buffer.concat([field(1, 'literal'), Buffer.of(0x10, 0, 0x18, 1)]),
    4: hook.url,
  };
  t.match(await call('ConsumerService/subscribe', subscription), SUCCESS);
  t.match(
    await call('HeartbeatService/heartbeat', { 1: header, 4: 'g', 5: field(1, 'literal') }),
    SUCCESS,
  );
  t.match(
    await call('PublisherService/publish', {
      1: header,
      2: 'p',
      3: 'literal',
      4: 'one',
      5: '4',
      6: 'u',
      7: 's',
      8: 'tag',
      9: colour,
    }),
    SUCCESS,
  );
  t.match(
    await call('PublisherService/batchPublish', {
      1: header,
      2: 'p',
      3: 'literal',
      4: fields({ 1: 'two', 2: '4', 3: 'u', 4: 's', 5: 'tag', 6: colour }),
    }),
    SUCCESS,
  );
  const shared = {
    env: 'prod',
    sys: 'shop',
    producergroup: 'p',
    ttl: '4',
    uniqueid: 'u',
    seqnum: 's',
    tag: 'tag',
    colour: 'red',
  };
  t.hasStrict(await eventsOf('literal', 2), [
    { ...shared, data: 'one' },
    { ...shared, data: 'two' },
  ]);
  t.match(await filled(hook.pushes, 2), [{ headers: { code: '106' } }]);

  const asking = call('PublisherService/requestReply', {
    1: header,
    3: 'literal',
    4: 'ping',
    5: '30',
  });
  const [{ emcorrelationid: correlationId }] = await eventsOf('literal', 1);
  await api.ok('POST', '/events/reply', {
    correlationId,
    event: event('r', { datacontenttype: 'text/plain', data: 'pong' }),
  });
  t.match(await asking, fields({ 3: 'literal', 4: 'pong', 6: 'r', 7: 'r' }).toString('latin1'));
  t.match(await call('ConsumerService/unsubscribe', subscription), SUCCESS);
  t.equal((await subscriptionTo(api, 'literal')).topic, 'literal');
});

t.test('schema A: each type of attribute and of data comes out as it went in', async (t) => {
  const { pushes, status } = await a.stream(protoSubscription([item('typed')]));
  t.equal(codeOf(status), 0);
  const attributes = {
    subject: { ceString: 'typed' },
    partitionkey: { ceString: 'k' },
    count: { ceInteger: -3 },
    urgent: { ceBoolean: false },
    dataschema: { ceUri: 'urn:schema' },
    time: { ceTimestamp: { seconds: 1_700_000_000, nanos: 120_000_300 } },
  };
  const events = [
    { textData: 'é' },
    { binaryData: Buffer.of(0xff, 0) },
    { protoData: { type_url: 'types/x', value: Buffer.of(8, 1) } },
  ].map((data) => ({ ...protoEvent({}), attributes, ...data }));
  t.equal(codeOf(await a.call('batchPublish', { events })), 0);
  t.hasStrict(await filled(pushes, 3), events);
  t.match(pushes[0].attributes, { seqnum: { ceString: 'same' }, uniqueid: { ceString: 'same' } });
  t.hasStrict((await eventsOf('typed', 3))[1], {
    count: -3,
    urgent: false,
    time: '2023-11-14T22:13:20.1200003Z',
    data_base64: '/wA=',
  });
});

t.test('schema A: one-way calls, and refusals', async (t) => {
  const good = protoEvent({ subject: 'oneway' }, 'x');
  await a.call('publishOneWay', good);
  await a.call('batchPublishOneWay', { events: [good, protoEvent({}, 'x')] });
  t.equal((await eventsOf('oneway', 3)).length, 3);
  await t.rejects(a.call('publishOneWay', protoEvent({}, 'x')), { code: 3, details: /subject/ });
  const refusal = await a.call(
    'publish',
    protoEvent({ subject: 't', protocoltype: 'openmessage' }),
  );
  t.match(refusal.attributes, {
    statuscode: { ceString: '7' },
    responsemessage: { ceString: /no wire format/ },
  });
  t.equal(
    codeOf(await a.call('requestReply', protoEvent({ subject: 'nobody', ttl: '20' }, '?'))),
    4,
  );
  t.equal(codeOf((await a.stream(protoEvent({ consumergroup: 'g' }, 'not json'))).status), 7);
});

t.test("schema B: a stream answers a request of schema A, the way Go's does", async (t) => {
  const { call, pushes, status } = await b.stream({
    header: GO,
    consumerGroup: 'g',
    subscriptionItems: [item('rpc', 'CLUSTERING', 'SYNC')],
  });
  t.match(JSON.parse(status.content), { respCode: '0' });
  const asking = a.call('requestReply', protoEvent({ subject: 'rpc', ttl: '30000' }, 'ping'));
  const [{ header, topic, properties }] = await filled(pushes, 1);
  call.write({
    header,
    consumerGroup: 'g',
    reply: { topic, content: 'pong', seqNum: '9', properties },
  });
  t.match(await asking, { textData: 'pong', attributes: { seqnum: { ceString: '9' } } });
});

for (const how of ['cancel', 'end']) {
  t.test(
    `after a stream's ${how}, with its heartbeats going on, ten events wait for the next`,
    async (t) => {
      const subscription = protoSubscription([item(how)]);
      const beat = async () =>
        codeOf(await a.call('heartbeat', protoSubscription([{ topic: how, url: 'grpc_stream' }])));
      const first = await a.stream(subscription);
      t.equal(await beat(), 0);
      first.call[how]();
      await eventually(async () => (await beat()) === 30, 'the call to subscribe again');
      for (const id of range(10)) {
        await a.call('publish', protoEvent({ subject: how }, String(id)));
        await beat();
      }
      const { pushes } = await a.stream(subscription);
      await drained(api, how);
      t.strictSame(
        (await filled(pushes, 10)).map(({ textData }) => Number(textData)).sort(),
        range(10),
      );
      t.strictSame(first.pushes, []);
    },
  );
}

t.test(
  'a connection that ends without a word, or is not HTTP/2, takes no event with it',
  async (t) => {
    const upstream = connect({ host: '127.0.0.1', port: server.grpcPort, allowHalfOpen: true });
    const relay = createServer((socket) =>
      socket
        .on('error', () => {})
        .pipe(upstream)
        .pipe(socket),
    );
    t.teardown(() => (upstream.destroy(), relay.close()));
    await once(relay.listen(0, '127.0.0.1'), 'listening');
    const subscription = protoSubscription([item('cut')]);
    await grpcClient(t, { grpcPort: relay.address().port }, 'A').stream(subscription);
    upstream.unpipe().end().resume();
    await eventually(() => upstream.readableEnded, 'the server to hang up too', 10_000);

    const httpClient = connect({ host: '127.0.0.1', port: server.grpcPort }).on('error', () => {});
    httpClient.resume().write('GET / HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n');
    await eventually(() => httpClient.destroyed);

    await api.publish(
      'cut',
      range(10).map((id) => event(id)),
    );
    t.equal((await filled((await a.stream(subscription)).pushes, 10)).length, 10);
  },
);

t.test("an unsubscribe ends only its own client's share of the group", async (t) => {
  const subscription = protoSubscription([item('leave')]);
  const [leaving, staying] = [
    await a.stream(subscription),
    await grpcClient(t, server, 'A').stream(subscription),
  ];
  t.equal(codeOf(await a.call('unsubscribe', subscription)), 0);
  await api.publish(
    'leave',
    range(50).map((id) => event(id)),
  );
  await filled(staying.pushes, 50);
  t.strictSame(leaving.pushes, []);
});

t.test('a stream that is not read leaves the rest of its events in the group', async (t) => {
  const { call, pushes } = await grpcClient(t, server, 'A').stream(
    protoSubscription([item('unread')]),
  );
  call.pause();
  await api.publish(
    'unread',
    range(200).map((id) => event(id, { data: 'x'.repeat(20_000) })),
  );
  const other = await a.stream(protoSubscription([item('unread')]));
  await filled(other.pushes, 100);
  call.resume();
  await eventually(() => new Set([...pushes, ...other.pushes].map(({ id }) => id)).size === 200);
  t.equal(pushes.length + other.pushes.length, 200);
});

t.test('a node that stops ends its streams as unavailable', async (t) => {
  const { ended } = await a.stream(protoSubscription([item('stop')]));
  await server.close();
  t.match(await ended, { code: 14, details: /ended the stream/ });
});
