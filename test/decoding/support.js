import avsc from 'avsc';
import { event } from '../support/api.js';
import { startMesh } from '../support/mesh.js';

export const ORDER = {
  type: 'record',
  name: 'Order',
  fields: [
    { name: 'n', type: 'int' },
    { name: 'note', type: 'string' },
  ],
};
export const AVRO = { mode: 'confluent', format: 'AVRO' };

const orderType = avsc.Type.forSchema(ORDER);

export const order = (n) => ({ n, note: `order ${n}` });

/** An event whose data is these bytes in a Confluent frame. */
export function framed(id, schemaId, body, fields) {
  const head = Buffer.alloc(5);
  head.writeInt32BE(schemaId, 1);
  return event(id, { data_base64: Buffer.concat([head, body]).toString('base64'), ...fields });
}

export const orderEvent = (n, fields, schemaId = 1) =>
  framed(n, schemaId, orderType.toBuffer(order(n)), fields);

export const cutShort = (id, fields) => framed(id, 1, Buffer.of(2, 40), fields);

/** A mesh that knows ORDER as schema 1, with the topic `orders` in one partition. */
export async function startWithOrders(t, framing = {}, options = {}) {
  const mesh = await startMesh(t, options);
  await mesh.api.admin('POST', '/schemas', { format: 'AVRO', schema: ORDER });
  await mesh.api.admin('PUT', '/topics/orders', {
    partitions: 1,
    framing: { ...AVRO, ...framing },
  });
  return mesh;
}

export const dataOf = (entries) => entries.map(({ event }) => event.data);
