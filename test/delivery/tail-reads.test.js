import t from 'tap';
import { TailReads } from '../../dist/src/delivery/tail-reads.js';
import { deferred } from '../../dist/src/lib/async.js';
import { range } from '../../dist/src/lib/collections.js';

function createReads() {
  const asked = [];
  const ask = (address, _name, { offset }) => {
    asked.push({ address, offset, ...deferred() });
    return asked.at(-1).promise;
  };
  const reads = new TailReads({ ask });
  const readerOf = (address, filters) => {
    const reader = reads.readerOf(address, filters);
    return (offset) => reader.join(offset, 0) ?? reader.read(offset, { maxBytes: 1, waitMs: 0 });
  };
  return { asked, reads: { readerOf } };
}

t.test('2,000 tails at one offset cost one read, and get one page', async (t) => {
  const { asked, reads } = createReads();
  const pages = range(2000).map(() => reads.readerOf('p/0', [])(7));
  t.equal(asked.length, 1);
  asked[0].resolve({ events: [], nextOffset: 9 });
  t.equal(new Set(await Promise.all(pages)).size, 1);
});

t.test('another partition, offset or filter is another read', async (t) => {
  const { asked, reads } = createReads();
  void reads.readerOf('p/1', [])(11);
  void reads.readerOf('p/11', [])(1);
  void reads.readerOf('p/1', [])(1);
  void reads.readerOf('p/1', [{ sql: 'a' }])(11);
  t.equal(asked.length, 4);
});

t.test('a read that failed is not kept', async (t) => {
  const { asked, reads } = createReads();
  const read = reads.readerOf('p/0', []);
  const first = read(0);
  asked[0].reject(new Error('moved'));
  await t.rejects(first, { message: 'moved' });
  void read(0);
  t.equal(asked.length, 2);
});
