import { inspect } from 'node:util';
import { JsonNumber, toJson } from 'actormesh/client';
import t from 'tap';
import { startMesh } from '../support/mesh.js';
import { eventually } from '../support/wait.js';
import { clientOf, numbered } from './support.js';

const { api } = await startMesh(t);

const DATA = String.raw`{"id":1746714878034235397,"edges":[9007199254740991,9007199254740992,-9007199254740993],"price":1.10,"huge":1e400,"wide":1e+30,"zero":-0,"text":"9007199254740993 \" 1.10 \\","__proto__":{"n":18446744073709551615}}`;
const EVENT = `{"specversion":"1.0","id":"a","source":"s","type":"t","data":${DATA}}`;

async function received(mesh, topic, count) {
  const all = [];
  await mesh.consume({ topic, group: 'g' }, (event, { raw }) => void all.push({ ...event, raw }));
  await eventually(() => all.length === count);
  return all;
}

t.test('an integer beyond 2^53 arrives as a bigint, and other numbers as they do', async (t) => {
  const { mesh } = clientOf(t, api.url);
  await mesh.publish('read', EVENT);
  const [{ data }] = await received(mesh, 'read', 1);
  t.equal(data.id, 1746714878034235397n);
  t.strictSame(data.edges, [9007199254740991, 9007199254740992n, -9007199254740993n]);
  t.strictSame([data.price, data.wide, data.zero], [1.1, 1e30, -0]);
  t.equal(data.huge.rawJSON, '1e400');
  t.equal(data.text, '9007199254740993 " 1.10 \\');
  t.equal(Object.getPrototypeOf(data), Object.prototype);
  t.equal(Object.getOwnPropertyDescriptor(data, '__proto__').value.n, 18446744073709551615n);
});

t.test('a bigint and a JsonNumber are published with all their digits', async (t) => {
  const { mesh } = clientOf(t, api.url);
  await mesh.publish('write', numbered(2n ** 64n, 'k'));
  await mesh.publishBatch('write', [
    numbered({ at: new Date(0), ids: [-(2n ** 63n), 7n], gone: undefined }, 'k'),
    numbered([new JsonNumber('19.90')], 'k'),
  ]);
  t.strictSame(
    (await received(mesh, 'write', 3)).map(({ raw }) => raw.split('"data":')[1].slice(0, -1)),
    [
      '18446744073709551616',
      '{"at":"1970-01-01T00:00:00.000Z","ids":[-9223372036854775808,7]}',
      '[19.90]',
    ],
  );
  const circle = { id: 1n };
  circle.self = circle;
  await t.rejects(mesh.publish('write', numbered(circle)), { code: 'INVALID_EVENT' });
});

t.test('a request and its reply carry a bigint', async (t) => {
  const { mesh } = clientOf(t, api.url);
  await mesh.consume({ topic: 'next', group: 'g' }, (request) =>
    mesh.reply(request, numbered(request.data + 1n)),
  );
  t.equal((await mesh.request('next', numbered(2n ** 63n))).data, 2n ** 63n + 1n);
});

t.test('with exactNumbers, data that is passed on keeps its spelling', async (t) => {
  const { mesh } = clientOf(t, api.url, { exactNumbers: true });
  await mesh.consume({ topic: 'echo', group: 'g' }, (request) =>
    mesh.reply(request, numbered(structuredClone(request.data))),
  );
  const { data } = await mesh.request('echo', EVENT);
  t.equal(toJson(data), DATA);
  t.strictSame(
    [data.edges[0], `${data.price}`, Number(data.price), inspect(data.price)],
    [9007199254740991, '1.10', 1.1, 'JsonNumber(1.10)'],
  );
  t.equal(JSON.stringify([data.price]), '[1.1]');
});

t.test('a JsonNumber takes only a number', (t) => {
  for (const text of ['', '01', '1.', 'NaN', '1,"admin":true', '1\n', 1])
    t.throws(() => new JsonNumber(text), TypeError);
  t.end();
});
