// A Lambda function for a topic whose values are Avro in Confluent's frame.
// Try it: node examples/lambda.js
import { fileURLToPath } from 'node:url';
import { kafkaConsumer } from 'actormesh/framing';

const user = {
  type: 'record',
  name: 'User',
  fields: [
    { name: 'id', type: 'int' },
    { name: 'name', type: 'string' },
  ],
};
const schemas = [{ id: 1, format: 'AVRO', schema: JSON.stringify(user) }];

export const handler = kafkaConsumer(
  async ({ records }) => {
    for (const record of records) console.log(await record.key(), await record.value());
  },
  { value: { type: 'confluent', format: 'AVRO', schemas } },
);

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const record = {
    topic: 'users',
    partition: 0,
    offset: 0,
    key: 'dS03',
    value: 'AAAAAAEOBkFkYQ==',
  };
  await handler({ eventSource: 'aws:kafka', records: { 'users-0': [record] } }, {});
}
