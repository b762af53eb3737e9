import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { startMesh } from '../support/mesh.js';
import { dataOf, ORDER, order, orderEvent, startWithOrders } from './support.js';

const avro = (schema, names) => ({ format: 'AVRO', schema, ...names });

t.test('a schema gets the next id and version, and the same ones again', async (t) => {
  const { api, server, data } = await startMesh(t);
  const register = (body) => api.admin('POST', '/schemas', body);
  const first = { id: 1, subject: 's', version: 1, format: 'AVRO' };
  t.strictSame(await register(avro(ORDER, { subject: 's' })), first);
  t.strictSame(await register(avro(JSON.stringify(ORDER), { subject: 's' })), first);
  t.match(await register(avro('"long"', { subject: 's' })), { id: 2, version: 2 });
  const guid = '89E3A7C2-5B1D-0F60-1A3E-0C7D2B8F4E15';
  t.match(await register(avro('"int"', { id: 40, guid })), { id: 40, guid: guid.toLowerCase() });
  await api.admin('DELETE', '/schemas/40');
  t.match(await register(avro('"int"')), { id: 41 }, 'an id is not given out twice');

  await server.close();
  const { api: again } = await startMesh(t, { data });
  t.strictSame(
    (await again.admin('GET', '/schemas')).map(({ id }) => id),
    [1, 2, 41],
  );
  t.strictSame(await again.admin('GET', '/schemas/1'), {
    ...first,
    schema: JSON.stringify(ORDER),
    references: [],
  });
  t.strictSame(await again.admin('GET', '/schemas?tenant=other'), []);
});

t.test('racing registrations get different ids', async (t) => {
  const { api } = await startMesh(t);
  const fixed = (size) => avro({ type: 'fixed', name: 'F', size });
  const all = await Promise.all(range(8).map((at) => api.admin('POST', '/schemas', fixed(at + 1))));
  t.strictSame(all.map(({ id }) => id).sort(), [1, 2, 3, 4, 5, 6, 7, 8]);
});

t.test('what cannot be registered is refused with its cause', async (t) => {
  const { api } = await startWithOrders(t);
  const reference = { name: 'Line', subject: 'line', version: 1 };
  for (const [body, status, code] of [
    [avro('"int"', { id: 1 }), 409, 'SCHEMA_CONFLICT'],
    [avro({ type: 'record' }), 422, 'BAD_SCHEMA'],
    [{ format: 'JSON', schema: '{' }, 422, 'BAD_SCHEMA'],
    [{ format: 'PROTOBUF', schema: 'message {' }, 422, 'BAD_SCHEMA'],
    [avro('"Line"', { references: [reference] }), 422, 'SCHEMA_NOT_FOUND'],
    [avro(`"int"${' '.repeat(512 * 1024)}`), 422, 'LIMIT_EXCEEDED'],
    [avro('"int"', { version: 1 }), 400, 'INVALID_REQUEST'],
    [avro('"int"', { guid: 'x' }), 400, 'INVALID_REQUEST'],
  ]) {
    await t.rejects(api.admin('POST', '/schemas', body), { status, code });
  }
  t.equal((await api.admin('GET', '/schemas')).length, 1);
  for (const method of ['GET', 'DELETE'])
    await t.rejects(api.admin(method, '/schemas/2'), { status: 404 });
});

t.test('an id that is deleted and registered anew is read with the new schema', async (t) => {
  const { api } = await startWithOrders(t);
  await api.subscribe('c', 'orders');
  await api.publish('orders', orderEvent(1));
  t.strictSame(dataOf(await api.receive('c', 1)), [order(1)]);
  await api.admin('DELETE', '/schemas/1');
  const fields = ORDER.fields.map(({ name, type }) => ({ name: name.toUpperCase(), type }));
  await api.admin('POST', '/schemas', avro({ ...ORDER, fields }, { id: 1 }));
  await api.publish('orders', orderEvent(2));
  t.strictSame(dataOf(await api.receive('c', 1)), [{ N: 2, NOTE: 'order 2' }]);
});
