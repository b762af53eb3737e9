import t from 'tap';
import { range } from '../../../dist/src/lib/collections.js';
import { allow, principal } from '../../security/gate/support.js';
import { event } from '../../support/api.js';
import { startMesh } from '../../support/mesh.js';
import { eventually } from '../../support/wait.js';
import {
  codeOf,
  filled,
  grpcClient,
  item,
  postForm,
  protoEvent,
  protoSubscription,
  receiver,
  startWithAdapters,
  tcpClient,
} from './support.js';

const SECRET = 'shop-secret';
const TEXT = 'a "text" & é😀\n';

const { server, api: anonymous } = await startWithAdapters(t, {
  gate: { principals: [principal('shop', 'acme')], acl: [allow('shop', 'open-*')] },
});
const api = anonymous.as(SECRET);
const [a, b] = [grpcClient(t, server, 'A'), grpcClient(t, server, 'B')];
const cloudEvent = (subject, more) =>
  event('same', { subject, datacontenttype: 'text/plain', data: TEXT, ...more });
const pathStyle = async (path, body, headers) =>
  (await anonymous.ok('POST', `/eventmesh/${path}`, body, { headers })).retCode;

async function overTcp({ token, passwd }, send) {
  const client = await tcpClient(t, server, { token, password: passwd });
  return client.hello.code || (await send(client)).code;
}

/** Each takes `{token, passwd}`, puts them wherever its protocol can, and resolves to the answer's code. */
const PUBLISHERS = {
  'TCP message': [
    2,
    (topic, secrets) =>
      overTcp(secrets, (client) => client.publish(topic, TEXT, { properties: secrets })),
  ],
  'TCP CloudEvent': [
    2,
    (topic, secrets) =>
      overTcp(secrets, (client) =>
        client.ask('ASYNC_MESSAGE_TO_SERVER', cloudEvent(topic, secrets), {
          protocoltype: 'cloudevents',
        }),
      ),
  ],
  'HTTP message': [
    22,
    async (topic, secrets) =>
      (
        await postForm(
          server,
          104,
          { topic, content: TEXT, bizseqno: '1', extFields: secrets },
          secrets,
        )
      ).retCode,
  ],
  'HTTP CloudEvent': [
    22,
    async (topic, secrets) =>
      (
        await postForm(
          server,
          104,
          { content: cloudEvent(topic, secrets) },
          { ...secrets, protocoltype: 'cloudevents' },
        )
      ).retCode,
  ],
  'gRPC A': [
    20,
    async (subject, secrets) =>
      codeOf(
        await a.call(
          'publish',
          protoEvent({ subject, protocoltype: 'eventmeshmessage', ...secrets }, TEXT),
        ),
      ),
  ],
  'gRPC B': [
    20,
    async (topic, secrets) =>
      codeOf(
        await b.call('publish', {
          header: { password: secrets.passwd },
          topic,
          content: TEXT,
          seqNum: '1',
          properties: secrets,
        }),
      ),
  ],
};

/** The text of a push whose content is either that, or a whole CloudEvent. */
const textIn = (content) => (content.startsWith('{') ? JSON.parse(content).data : content);

t.test(
  'what any protocol publishes, twice over, every protocol consumes, without the credential',
  async (t) => {
    const topic = 'open-all';
    const tcp = await (
      await tcpClient(t, server, { group: 'tcp', password: SECRET })
    ).listen(item(topic));
    const hook = await receiver(t);
    await postForm(
      server,
      206,
      { consumerGroup: 'http', url: hook.url, topic: [item(topic)] },
      { passwd: SECRET },
    );
    const streamA = await a.stream(
      protoSubscription([item(topic)], { consumergroup: 'a', passwd: SECRET }),
    );
    const streamB = await b.stream({
      header: { password: SECRET },
      consumerGroup: 'b',
      subscriptionItems: [item(topic)],
    });
    await api.subscribe('modern', topic);

    for (const [name, [, publish]] of Object.entries(PUBLISHERS)) {
      const secrets = { token: SECRET, passwd: 'other-secret' };
      t.strictSame([await publish(topic, secrets), await publish(topic, secrets)], [0, 0], name);
    }
    await api.publish(topic, cloudEvent('its own subject'));

    const count = 2 * Object.keys(PUBLISHERS).length + 1;
    for (const [name, pushes, read] of [
      ['TCP', tcp.pushes, ({ body }) => [body.topic ?? body.subject, body.body ?? body.data]],
      ['webhook', hook.pushes, ({ form }) => [form.topic, textIn(form.content)]],
      [
        'gRPC A',
        streamA.pushes,
        ({ attributes, textData }) => [attributes.subject.ceString, textData],
      ],
      ['gRPC B', streamB.pushes, ({ topic, content }) => [topic, textIn(content)]],
      ['poll', await api.receive('modern', count), ({ topic, event }) => [topic, event.data]],
    ]) {
      t.strictSame(
        (await filled(pushes, count)).map(read),
        range(count).map(() => [topic, TEXT]),
        name,
      );
      t.notMatch(JSON.stringify([pushes, streamA.status, streamB.status]), /-secret/);
    }
    t.match(
      tcp.pushes.find(({ body }) => body.emsubject).body,
      { subject: topic, emsubject: 'its own subject', data: TEXT, topic, body: TEXT },
      'over TCP, an event from elsewhere reads as a CloudEvent and as a message',
    );
  },
);

t.test('the gate takes the token, or else the password', async (t) => {
  for (const [name, [denied, publish]] of Object.entries(PUBLISHERS)) {
    const codes = [
      await publish('open-x', { passwd: SECRET }),
      await publish('open-x', { token: 'wrong', passwd: SECRET }),
      await publish('open-x', {}),
      await publish('closed', { token: SECRET }),
    ];
    t.strictSame(codes, [0, denied, denied, denied], name);
  }
});

t.test("a batch of schema B has the token among its first message's properties", async (t) => {
  const messageItem = [{ content: TEXT, properties: { token: SECRET } }];
  t.equal(codeOf(await b.call('batchPublish', { topic: 'open-x', messageItem })), 0);
});

t.test("a URL does not live on under the rights of another principal's", async (t) => {
  const principals = [principal('shop', 'acme'), principal('gone', 'acme')];
  const { server, api } = await startWithAdapters(t, { gate: { principals } });
  const [old, own] = [await receiver(t), await receiver(t)];
  for (const [{ url }, token] of [
    [old, 'gone-secret'],
    [own, SECRET],
  ]) {
    const subscription = { consumerGroup: 'g', url, topic: [item('pay')] };
    t.match(await postForm(server, 206, subscription, { token }), { retCode: 0 });
  }
  await api.admin('PUT', '/gate', { principals: principals.slice(0, 1) });
  await api.as(SECRET).publish(
    'pay',
    range(4).map((id) => event(id)),
  );
  await eventually(() => old.pushes.length + own.pushes.length === 4);
  t.equal(old.pushes.length, 0);
});

t.test('no subscription gets past the gate', async (t) => {
  const { url } = await receiver(t);
  const client = await tcpClient(t, server, { token: SECRET });
  for (const mode of ['CLUSTERING', 'BROADCASTING']) {
    const topic = [item('closed', mode)];
    t.match(await client.ask('SUBSCRIBE_REQUEST', { topicList: topic }), { code: 2, desc: /ACL/ });
    t.equal(codeOf((await a.stream(protoSubscription(topic, { passwd: SECRET }))).status), 20);
    t.equal(
      await pathStyle('subscribe/local', { url, consumerGroup: 'g', topic }, { token: SECRET }),
      22,
    );
  }
  t.equal(codeOf((await a.stream(protoSubscription([item('open-x')]))).status), 20);
  t.equal(codeOf(await b.call('heartbeat', {})), 20);
  t.equal(
    (await anonymous.request('POST', '/eventmesh/subscribe', { url, topics: ['open-x'] })).status,
    401,
  );
  const modern = await anonymous.request('POST', '/events/publish?topic=open-x', event(1), {
    headers: { token: SECRET },
  });
  t.equal(modern.status, 401, 'a modern route does not take those headers');
});

t.test('the path style keeps credentials out of the headers in its data', async (t) => {
  await api.subscribe('path', 'open-path');
  const headers = {
    authorization: `Bearer ${SECRET}`,
    token: SECRET,
    passwd: SECRET,
    cookie: SECRET,
    colour: 'red',
  };
  t.equal(await pathStyle('publish/open-path', {}, headers), 0);
  const [{ event }] = await api.receive('path', 1);
  t.equal(event.data.headers.colour, 'red');
  t.notMatch(JSON.stringify(event), SECRET);
});

t.test('a consumer whose credential is withdrawn is disconnected', async (t) => {
  const clients = [];
  for (const mode of ['CLUSTERING', 'BROADCASTING'])
    clients.push(
      await (await tcpClient(t, server, { token: SECRET })).listen(item('open-revoked', mode)),
    );
  const { ended } = await a.stream(protoSubscription([item('open-revoked')], { token: SECRET }));
  await anonymous.admin('PUT', '/gate', { principals: [principal('other', 'acme')] });
  for (const { closed, frames } of clients) {
    await closed;
    t.equal(frames.at(-1).cmd, 'SERVER_GOODBYE_REQUEST');
  }
  t.match(await ended, { code: 14 });
});

t.test('by default the adapters are off, and their webhooks may not call loopback', async (t) => {
  const plain = await startMesh(t, { workers: 1 });
  t.strictSame([plain.server.tcpPort, plain.server.grpcPort], [undefined, undefined]);
  for (const path of ['/', '/eventmesh/publish'])
    t.equal((await plain.api.request('POST', path, {})).status, 404);
  await plain.server.close();

  const { server } = await startWithAdapters(t, { gate: { egressAllow: [] } });
  const { url } = await receiver(t);
  t.match(await postForm(server, 206, { consumerGroup: 'g', url, topic: [item('t')] }), {
    retCode: 7,
    retMsg: /egressAllow/,
  });
  t.equal(
    codeOf(
      await grpcClient(t, server, 'B').call('subscribe', {
        consumerGroup: 'g',
        url,
        subscriptionItems: [item('t')],
      }),
    ),
    7,
  );
});
