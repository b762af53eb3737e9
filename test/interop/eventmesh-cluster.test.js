import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import {
  codeOf,
  drained,
  filled,
  grpcClient,
  item,
  postForm,
  protoSubscription,
  receiver,
  tcpClient,
} from '../ingress/eventmesh/support.js';
import { spawnNodes } from '../support/cluster.js';
import { startNats } from '../support/nats.js';
import { eventually } from '../support/wait.js';

const { urls } = await startNats(t);
const { nodes } = await spawnNodes(t, {
  urls,
  count: 2,
  args: ['--tcp-port', '0', '--grpc-port', '0', '--legacy-http'],
  env: { ACTORMESH_SECURITY_GATE_EGRESS_ALLOW: '["127.0.0.1"]' },
});
for (const node of nodes) {
  const portOf = (name) =>
    eventually(() => Number(new RegExp(`${name} on port (\\d+)\n`).exec(node.stdout)?.[1]));
  Object.assign(node, { tcpPort: await portOf('TCP'), grpcPort: await portOf('gRPC') });
}
const [a, b] = nodes;
const TEXTS = range(20).map(String);
const bodiesOf = ({ pushes }) => pushes.map(({ body }) => body.body);

async function publishAll(t, node, topic) {
  const publisher = await tcpClient(t, node);
  const answers = await Promise.all(TEXTS.map((text) => publisher.publish(topic, text)));
  t.ok(answers.every(({ code }) => code === 0));
}

t.test('what is published over TCP on one node is consumed on the other', async (t) => {
  const member = await (await tcpClient(t, b)).listen(item('news'));
  const listener = await (await tcpClient(t, b)).listen(item('news', 'BROADCASTING'));
  const stream = await grpcClient(t, b, 'A').stream(
    protoSubscription([item('news')], { consumergroup: 'grpc' }),
  );
  t.equal(codeOf(stream.status), 0);
  const hook = await receiver(t);
  const subscription = { consumerGroup: 'hook', url: hook.url, topic: [item('news')] };
  t.match(await postForm(b, 206, subscription), { retCode: 0 });

  await publishAll(t, a, 'news');
  for (const [{ pushes }, textOf] of [
    [member, ({ body }) => body.body],
    [listener, ({ body }) => body.body],
    [stream, ({ textData }) => textData],
    [hook, ({ form }) => form.content],
  ])
    t.strictSame((await filled(pushes, TEXTS.length)).map(textOf).sort(), TEXTS.toSorted());
  t.match(await postForm(a, 207, { ...subscription, topic: ['news'] }), { retCode: 0 });
  t.notOk((await b.api.admin('GET', '/subscriptions')).some(({ webhook }) => webhook));
});

t.test('a request on one node is answered on the other', async (t) => {
  const responder = await (await tcpClient(t, b)).listen(item('rpc', 'CLUSTERING', 'SYNC'));
  const caller = await tcpClient(t, a);
  const asking = caller.ask('REQUEST_TO_SERVER', { topic: 'rpc', body: 'ping' });
  const [{ body }] = await filled(responder.pushes, 1);
  responder.send('RESPONSE_TO_SERVER', { ...body, body: 'pong' });
  t.match(await asking, { code: 0, body: { body: 'pong' } });
});

t.test('the open pushes of a node that stops go to a member on the other', async (t) => {
  const holder = await (await tcpClient(t, a, { acksAll: false })).listen(item('jobs'));
  await publishAll(t, b, 'jobs');
  await filled(holder.pushes, TEXTS.length);
  const heir = await (await tcpClient(t, b)).listen(item('jobs'));
  t.equal(await a.kill('SIGTERM'), 0);
  await filled(heir.pushes, TEXTS.length);
  t.strictSame(bodiesOf(heir).sort(), TEXTS.toSorted());
  await drained(b.api, 'jobs');
});
