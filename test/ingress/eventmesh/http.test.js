import { createHmac } from 'node:crypto';
import t from 'tap';
import { range } from '../../../dist/src/lib/collections.js';
import { event } from '../../support/api.js';
import {
  drained,
  filled,
  item,
  postForm,
  receiver,
  startWithAdapters,
  subscriptionTo,
} from './support.js';

const { server, api } = await startWithAdapters(t);
const post = (...args) => postForm(server, ...args);
const subscribe = ({ url }, ...topic) => post(206, { consumerGroup: 'g', url, topic });
const unsubscribe = ({ url }, ...topic) => post(207, { consumerGroup: 'g', url, topic });
const eventsOf = async (topic, count) => {
  await api.subscribe(topic, topic);
  return (await api.receive(topic, count)).map(({ event }) => event);
};

t.test('code style: a literal form is stored, and pushed as a form', async (t) => {
  const hook = await receiver(t);
  t.match(await subscribe(hook, item('forms')), { retCode: 0 });
  const body =
    'producergroup=p&topic=forms&content=a+%26+%C3%A9&ttl=4000&bizseqno=7&uniqueid=8&extFields=%7B%22colour%22%3A%22red%22%7D';
  const headers = { code: '104', 'content-type': 'application/x-www-form-urlencoded', sys: 'shop' };
  t.match(await api.ok('POST', '/', body, { headers }), {
    retCode: 0,
    retMsg: 'success',
    resTime: Number,
  });
  const [push] = await filled(hook.pushes, 1);
  t.match(push.headers, { code: '105', version: '1.0', 'content-type': /x-www-form-urlencoded/ });
  t.match(push.form, { content: /^a & é$/, bizseqno: /^7$/, uniqueId: /^8$/, topic: 'forms' });
  t.match(JSON.parse(push.form.extFields), { colour: 'red', sys: 'shop', producergroup: 'p' });
  await drained(api, 'forms');
  t.match(await post(203, { consumerGroup: 'g', clientType: 'SUB', heartbeatEntities: [] }), {
    retCode: 0,
  });
});

t.test('code style: a sequence number of 64 bits keeps its digits', async (t) => {
  const contents = '[{"topic":"longs","msg":"x","bizSeqNo":1746714878034235397}]';
  await post(102, { batchId: '1', size: '1', producerGroup: 'p', contents });
  t.equal((await eventsOf('longs', 1))[0].id, '1746714878034235397');
});

t.test('code style: batches go to the topic of each message', async (t) => {
  const contents = ['left', 'right', 'left'].map((topic) => ({ topic, msg: topic, bizSeqNo: '1' }));
  t.match(await post(102, { batchId: '1', size: '3', producerGroup: 'p', contents }), {
    retCode: 0,
  });
  t.match(await post(107, { topic: 'right', msg: 'single', bizseqno: '2' }), { retCode: 0 });
  t.strictSame(
    (await eventsOf('left', 2)).map(({ data }) => data),
    ['left', 'left'],
  );
  t.strictSame((await eventsOf('right', 2)).map(({ data }) => data).sort(), ['right', 'single']);
});

t.test('code style: a request is pushed as SYNC, and answered with code 301', async (t) => {
  const hook = await receiver(t);
  await subscribe(hook, item('rpc', 'CLUSTERING', 'SYNC'));
  const asking = post(101, { topic: 'rpc', content: 'ping', ttl: '30000' });
  const [{ headers, form }] = await filled(hook.pushes, 1);
  t.equal(headers.code, '106');
  const reply = { origtopic: 'rpc', content: 'pong', extFields: form.extFields };
  t.match(await post(301, reply), { retCode: 0 });
  t.match(JSON.parse((await asking).retMsg), { topic: 'rpc', body: 'pong', properties: Object });
  t.match(await post(301, reply), { retCode: 16, retMsg: /no request is waiting/ });
  t.match(await post(101, { topic: 'nobody', content: '?', ttl: '20' }), { retCode: 4 });
});

t.test('code style: each refusal has its retCode and its reason', async (t) => {
  t.match(await post(999, {}), { retCode: 2, retMsg: /'code' must be one of/ });
  t.match(await post(104, { content: 'x' }), { retCode: 7, retMsg: /missing field 'topic'/ });
  t.match(await post(104, { content: '{}' }, { protocoltype: 'openmessage' }), {
    retCode: 7,
    retMsg: /openmessage is not supported/,
  });
  t.match(await post(104, { topic: 't', content: 'x'.repeat(2 ** 20) }), { retCode: 8 });
  t.match(await subscribe({ url: 'nonsense' }, item('t')), { retCode: 7 });
});

t.test("the answer's retCode decides: 2 is retried, and 3 is a dead letter at once", async (t) => {
  await api.subscribe('setup', 'verdicts', { group: 'g', backoffMs: 1 });
  const answers = {
    retry: ['{"retCode":2}', '{"retCode":5}', '{"retCode":0}'],
    fail: ['{"retCode":3}'],
    mute: [''],
  };
  const hook = await receiver(t, ({ form }) => answers[form.content].shift());
  await subscribe(hook, item('verdicts'));
  for (const content of Object.keys(answers)) await post(104, { topic: 'verdicts', content });
  await drained(api, 'verdicts');
  t.strictSame(hook.pushes.map(({ form }) => form.content).sort(), [
    'fail',
    'mute',
    'retry',
    'retry',
    'retry',
  ]);
  t.match(await eventsOf('verdicts_DLQ', 1), [{ data: 'fail', dlqreason: /retCode 3/ }]);
});

t.test("a group's URLs share its events, and stand in for one that is down", async (t) => {
  const [first, second] = [await receiver(t), await receiver(t)];
  const publish = async (from) => {
    await api.publish(
      'pool',
      range(10).map((id) => event(from + id)),
    );
    await drained(api, 'pool');
  };
  for (const hook of [first, second, first]) await subscribe(hook, item('pool'));
  await publish(0);
  t.strictSame([first.pushes.length, second.pushes.length], [5, 5]);
  first.stop();
  await publish(10);
  t.equal(second.pushes.length, 15);

  await unsubscribe(first, 'pool');
  const url = `${new URL(second.url).origin}/…`;
  t.hasStrict((await subscriptionTo(api, 'pool')).webhook, { url, peers: [] });
  await unsubscribe(second, 'pool');
  await api.publish('pool', event('kept'));
  t.hasStrict(
    await subscriptionTo(api, 'pool'),
    { webhook: null, backlog: 1 },
    'the group keeps its place',
  );
});

t.test('no admin answer shows the path of a URL, and rejecting its client ends it', async (t) => {
  const [first, second] = [await receiver(t), await receiver(t)];
  await subscribe(first, item('rejected'));
  const [clientId] = (await subscriptionTo(api, 'rejected')).members;
  await subscribe(second, item('rejected'));
  t.notMatch(JSON.stringify(await subscriptionTo(api, 'rejected')), '/hook');

  await api.admin('POST', `/client/reject?clientId=${clientId}`);
  await api.publish(
    'rejected',
    range(4).map((id) => event(id)),
  );
  await drained(api, 'rejected');
  t.strictSame([first.pushes.length, second.pushes.length], [0, 4]);
});

t.test('under BROADCASTING each URL gets every event', async (t) => {
  const hooks = [await receiver(t), await receiver(t)];
  for (const hook of hooks) await subscribe(hook, item('all', 'BROADCASTING'));
  await api.publish('all', event(1));
  for (const { pushes } of hooks)
    t.match(JSON.parse((await filled(pushes, 1))[0].form.content), { id: '1', subject: 'all' });
  for (const hook of hooks) await unsubscribe(hook, 'all');
  t.notOk((await api.admin('GET', '/subscriptions')).some(({ topic }) => topic === 'all'));
});

t.test('path style', async (t) => {
  const { url, pushes } = await receiver(t);
  const endpoint = { url, consumerGroup: 'g' };
  t.match(
    await api.ok('POST', '/eventmesh/subscribe/local', { ...endpoint, topic: [item('a/b')] }),
    { retCode: 0 },
  );
  const headers = { type: 'order', source: 'shop' };
  t.match(await api.ok('POST', '/eventmesh/publish/a/b', '{\n"n":9007199254740993}', { headers }), {
    retCode: 0,
  });
  t.match((await filled(pushes, 1))[0].form.content, '"body":{"n":9007199254740993}');
  t.match(await eventsOf('a/b', 1), [
    {
      type: 'order',
      source: 'source:shop',
      data: { headers, path: '/eventmesh/publish/a/b', method: 'POST' },
    },
  ]);
  t.match(await api.ok('POST', '/eventmesh/publish/a', '[]'), { retCode: 7 });
  t.match(await api.ok('POST', '/eventmesh/unsubscribe/local', { ...endpoint, topic: ['a/b'] }), {
    retCode: 0,
  });
});

t.test('the bridge pushes the event itself, signed', async (t) => {
  const { url, pushes } = await receiver(t);
  const subscription = { callbackUrl: url, groupName: 'g', secret: 'any text', topics: ['bridge'] };
  t.strictSame(await api.ok('POST', '/eventmesh/subscribe', subscription), { status: 'ok' });
  const message = { topic: 'bridge', bizSeqNo: '1', uniqueId: 'u', content: 'hi' };
  t.strictSame(await api.ok('POST', '/eventmesh/publish', message), { status: 'ok' });
  await api.ok('POST', '/eventmesh/publish', [message, message]);
  const [{ headers, text }] = await filled(pushes, 3);
  t.match(JSON.parse(text), { id: '1', source: 'legacy:u', type: 'eventmesh.message', data: 'hi' });
  t.equal(headers['x-em-signature'], createHmac('sha256', 'any text').update(text).digest('hex'));
  t.match(headers, { 'x-em-timestamp': /^\d{13}$/, 'x-em-delivery-id': /./ });
  t.strictSame(await api.ok('POST', '/eventmesh/unsubscribe', subscription), {
    status: 'ok',
    removed: 1,
  });
  t.equal((await api.request('POST', '/eventmesh/subscribe', { topics: ['t'] })).status, 400);
});
