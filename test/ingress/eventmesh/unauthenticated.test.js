import { once } from 'node:events';
import { connect } from 'node:http2';
import t from 'tap';
import { range } from '../../../dist/src/lib/collections.js';
import { eventually } from '../../support/wait.js';
import {
  codeOf,
  filled,
  grpcClient,
  item,
  protoEvent,
  protoSubscription,
  startWithAdapters,
  tcpClient,
  tcpSocket,
} from './support.js';

const token = 'shop-secret';
const gate = { principals: [{ name: 'shop', token }] };
/** A message with no fields, and so with no credential. */
const EMPTY_MESSAGE = Buffer.alloc(5);

/** Calls that never end their half: with only headers, with a message, and with a refused one. */
function silentCalls(t, { grpcPort }, count) {
  const session = connect(`http://127.0.0.1:${grpcPort}`).on('error', () => {});
  t.teardown(() => session.destroy());
  return range(count).map((n) => {
    const method = n % 3 === 2 ? 'ConsumerService/subscribeStream' : 'PublisherService/publish';
    const stream = session.request({
      ':method': 'POST',
      ':path': `/eventmesh.common.protocol.grpc.${method}`,
      'content-type': 'application/grpc',
    });
    stream.on('error', () => {}).on('response', (head) => (stream.status = head['grpc-status']));
    if (n % 3 > 0) stream.write(EMPTY_MESSAGE);
    return stream.resume();
  });
}

const closedOf = (all) => all.filter(({ closed }) => closed).length;
const publish = async (grpc) =>
  codeOf(await grpc.call('publish', protoEvent({ subject: 't', token }, 'x')));

t.test('silent calls and connections time out, and a known caller may stay silent', async (t) => {
  const runtime = { legacyTimeouts: { helloMs: 1000, idleMs: 1000 } };
  const { server } = await startWithAdapters(t, { gate, runtime });
  const grpc = grpcClient(t, server, 'A');
  const { pushes } = await grpc.stream(protoSubscription([item('t')], { token }));
  const calls = silentCalls(t, server, 3);
  const idle = connect(`http://127.0.0.1:${server.grpcPort}`).on('error', () => {});
  await Promise.all([(await tcpSocket(t, server)).closed, once(idle, 'close')]);
  await eventually(() => closedOf(calls) === 3);
  t.strictSame([calls[0].status, calls[1].status], ['4', '4']);
  t.equal(await publish(grpc), 0);
  await t.resolves(filled(pushes, 1));
});

t.test('at the limit of calls, silent ones make room, and known ones stay', async (t) => {
  const runtime = { limits: { openRequests: 12 }, legacyTimeouts: { helloMs: 600_000 } };
  const { server } = await startWithAdapters(t, { gate, runtime });
  const grpc = grpcClient(t, server, 'A');
  const { pushes } = await grpc.stream(protoSubscription([item('t')], { token }));
  const calls = silentCalls(t, server, 60);
  await eventually(() => closedOf(calls) === 60 - 11);
  t.equal(await publish(grpc), 0);
  await t.resolves(filled(pushes, 1));
});

for (const limit of ['openRequests', 'connections']) {
  t.test(`at the limit of ${limit}, connections without a hello make room`, async (t) => {
    const runtime = { limits: { [limit]: 6 }, legacyTimeouts: { helloMs: 600_000 } };
    const { server, api } = await startWithAdapters(t, { gate, runtime });
    const [tcp, grpc] = [await tcpClient(t, server, { token }), grpcClient(t, server, 'A')];
    const { pushes } = await grpc.stream(protoSubscription([item('t')], { token }));
    const silent = await Promise.all(
      range(20).map(async () => (await tcpSocket(t, server)).socket),
    );
    await eventually(() => closedOf(silent) >= 15);
    t.equal((await tcpClient(t, server, { token })).hello.code, 0);
    t.equal((await api.request('GET', '/healthz')).status, 200);
    t.equal((await tcp.publish('t', 'x')).code, 0);
    await t.resolves(filled(pushes, 1));
  });
}
