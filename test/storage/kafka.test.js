import { once } from 'node:events';
import { createServer } from 'node:net';
import { compressionsAlgorithms, compressionsAlgorithmsByBitmask } from '@platformatic/kafka';
import t from 'tap';
import { openKafka } from '../../dist/src/storage/kafka/index.js';
import { read } from '../../dist/src/storage/kafka/reader.js';

// What needs no Kafka server. The rest is in test/interop.

t.test('a connection that is reset during its login does not end the process', async (t) => {
  const rude = createServer((socket) => socket.once('data', () => socket.resetAndDestroy()));
  await once(rude.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => rude.close());
  const settings = {
    brokers: [`127.0.0.1:${rude.address().port}`],
    tls: { enabled: false },
    sasl: { mechanism: 'PLAIN', username: 'u', password: 'p' },
  };
  // The error that ends it comes after the rejection, and so during the second try.
  for (const meshId of ['first', 'second'])
    await t.rejects(openKafka(settings, meshId), { code: 'UNAVAILABLE' });
});

t.test("the client then reads Snappy in the framing of Java's producer too", async (t) => {
  const { compressSync, bitmask } = compressionsAlgorithms.snappy;
  const blocks = ['from ', 'Java'].map((text) => compressSync(Buffer.from(text)));
  const framed = Buffer.concat([
    Buffer.from('82534e41505059000000000100000001', 'hex'),
    ...blocks.flatMap((block) => [Buffer.from([0, 0, 0, block.length]), block]),
  ]);
  const { decompressSync } = compressionsAlgorithmsByBitmask[bitmask];
  t.strictSame(
    [framed, blocks[1]].map((bytes) => `${decompressSync(bytes)}`),
    ['from Java', 'Java'],
  );
});

t.test('an empty answer, as from slow remote storage, skips only compacted offsets', async (t) => {
  const place = { topic: { name: 't' }, partition: 0 };
  const partitions = [{ lastStableOffset: 9n, logStartOffset: 0n, abortedTransactions: [] }];
  const clusterWith = (value) => ({
    insist: (_, attempt) => attempt(),
    leaderOf: async () => ({}),
    to: async () => ({ responses: [{ partitions }] }),
    toAny: async () => ({ results: [{ configs: [{ name: 'cleanup.policy', value }] }] }),
  });
  await t.rejects(read(clusterWith('delete'), place, 0, 1000), { canRetry: true });
  t.has(await read(clusterWith('compact'), place, 0, 1000), { nextOffset: 9 });
});
