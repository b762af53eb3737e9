import t from 'tap';
import { Tails } from '../../../../dist/src/actors/topics/partition/tails.js';
import { range } from '../../../../dist/src/lib/collections.js';

const MIB = 1024 * 1024;

/** Its log has events of 1 MiB. */
function createTails() {
  const log = {
    looks: 0,
    endOffset: 0,
    get extent() {
      log.looks += 1;
      return { firstOffset: 0, endOffset: log.endOffset };
    },
    reader: {
      scan: async (offset) => ({
        events: [{ offset, bytes: MIB, json: 'text', expiresAtMs: Infinity }],
        nextOffset: offset + 1,
      }),
    },
  };
  const pages = [];
  const clock = { now: () => 0, wallMs: () => 0, uptimeMs: () => 0 };
  const context = { clock, park: () => ({ answer: (page) => pages.push(page) }) };
  const tails = new Tails(context, log, {});
  const park = (count, more) =>
    range(count).forEach(() => tails.read({ offset: 0, filters: [], waitMs: 100, ...more }));
  return { log, pages, tails, park };
}

t.test('a turn that appends nothing looks at no parked tail, until its time is up', async (t) => {
  const { log, pages, tails, park } = createTails();
  park(1000);
  park(1, { waitMs: 10 });
  await tails.serve(0);
  log.looks = 0;
  t.equal(await tails.serve(5), 10);
  t.ok(log.looks < 5);
  t.equal(await tails.serve(10), 100);
  t.equal(pages.length, 1);
});

t.test('a turn sends 4 MiB to its tails, and asks for another', async (t) => {
  const { log, pages, tails, park } = createTails();
  park(6);
  await tails.serve(0);
  log.endOffset = 1;
  t.strictSame([await tails.serve(1), pages.length], [1, 4]);
  t.strictSame([await tails.serve(2), pages.length], [Infinity, 6]);
});

t.test('a tail that has reserved too little is told what it needs', async (t) => {
  const { log, pages, tails, park } = createTails();
  log.endOffset = 1;
  park(1, { maxBytes: MIB - 1 });
  await tails.serve(0);
  t.match(pages, [{ events: { length: 0 }, nextOffset: 0, needsBytes: MIB }]);
});
