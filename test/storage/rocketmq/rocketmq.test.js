import { once } from 'node:events';
import { createServer } from 'node:net';
import t from 'tap';
import { openRocketMq } from '../../../dist/src/storage/rocketmq/index.js';

// What a real RocketMQ cannot be made to say. The rest is in test/interop/rocketmq.test.js.

const SEND_BATCH = 320;
const PULL = 11;
const place = { topic: { name: 't', id: '[["b",1]]', isAttached: true }, partition: 0 };
const record = { timeMs: 0, key: null, value: Buffer.from('v'), headers: [] };

const int32 = (value) => Buffer.from(value.toString(16).padStart(8, '0'), 'hex');

function frameOf(header, body = '') {
  const [json, bytes] = [JSON.stringify({ flag: 1, ...header }), body].map((x) => Buffer.from(x));
  return Buffer.concat([int32(4 + json.length + bytes.length), int32(json.length), json, bytes]);
}

/** A name server and broker in one. `answer` gives the bytes for a request, or leaves it to succeed. */
async function openOnMock(t, answer) {
  const server = createServer((socket) => {
    let rest = Buffer.alloc(0);
    socket.on('error', () => {});
    socket.on('data', (chunk) => {
      rest = Buffer.concat([rest, chunk]);
      while (rest.length >= 4 && rest.length >= 4 + rest.readInt32BE()) {
        const { code, opaque, extFields } = JSON.parse(rest.subarray(8, 8 + rest.readInt32BE(4)));
        rest = rest.subarray(4 + rest.readInt32BE());
        const brokers = `{"brokerAddrTable":{"b":{"cluster":"c","brokerAddrs":{0:"${address}"}}}}`;
        socket.write(answer(code, opaque, extFields) ?? frameOf({ code: 0, opaque }, brokers));
      }
    });
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  t.teardown(() => server.close());
  const address = `127.0.0.1:${server.address().port}`;
  const broker = await openRocketMq({ nameServers: [address], group: 'test' });
  t.teardown(() => broker.close());
  return broker;
}

t.test('only SEND_OK confirms, and only a write that was turned away is repeated', async (t) => {
  const codes = [10, 11, 12, 2, 0];
  const broker = await openOnMock(t, (code, opaque) =>
    code === SEND_BATCH
      ? frameOf({ code: codes.shift(), opaque, extFields: { queueOffset: '7' } })
      : undefined,
  );
  const { writer } = await broker.claim(place);
  for (const message of [/FLUSH_DISK_TIMEOUT/, /SLAVE_NOT_AVAILABLE/, /FLUSH_SLAVE_TIMEOUT/])
    await t.rejects(broker.append(place, writer, [record]), { code: 'UNAVAILABLE', message });
  t.strictSame(await broker.append(place, writer, [record]), { offsets: [7], aloneFrom: 7 });
});

t.test('a length that cannot be right fails its request, and not the next', async (t) => {
  const extFields = { minOffset: '0', maxOffset: '1', nextBeginOffset: '1' };
  const answers = [
    () => int32(2 ** 30),
    () => int32(0),
    () => Buffer.concat([int32(6), int32(1000), Buffer.from('{}')]),
    (opaque) => frameOf({ code: 0, opaque, extFields }, int32(1000)),
    (opaque) => frameOf({ code: 0, opaque, extFields }, int32(0)),
    (opaque) => frameOf({ code: 20, opaque, extFields }),
  ];
  const broker = await openOnMock(t, (code, opaque) =>
    code === PULL ? answers.shift()(opaque) : undefined,
  );
  while (answers.length > 1)
    await t.rejects(broker.read(place, 0, 1000), {
      code: 'UNAVAILABLE',
      message: /does not speak RocketMQ|a length of/,
    });
  t.strictSame(await broker.read(place, 0, 1000), { records: [], nextOffset: 1, firstOffset: 0 });
});

t.test('a pull that finds nothing is repeated, whatever offset it advises', async (t) => {
  const offsets = { minOffset: '0', maxOffset: '400000' };
  const answers = [
    { code: 19, extFields: { ...offsets, nextBeginOffset: '300000' } },
    { code: 20, extFields: { ...offsets, maxOffset: '1', nextBeginOffset: '1' } },
  ];
  const pulledFrom = [];
  const broker = await openOnMock(t, (code, opaque, fields) => {
    if (code !== PULL) return undefined;
    pulledFrom.push(Number(fields.queueOffset));
    return frameOf({ ...answers.shift(), opaque });
  });
  await broker.read(place, 0, 1000);
  t.strictSame(pulledFrom, [0, 0]);
});
