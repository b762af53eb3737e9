import { execFile } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import t from 'tap';
import { median, tableOf } from '../../dist/bench/report.js';
import { eventOf } from '../../dist/src/cli/bench/events.js';
import { percentile } from '../../dist/src/cli/bench/statistics.js';
import { Tally } from '../../dist/src/cli/bench/tally.js';
import { range } from '../../dist/src/lib/collections.js';
import { scratchFolder } from '../support/folders.js';

const MAIN = fileURLToPath(new URL('../../dist/bench/main.js', import.meta.url));

t.test('events are 1 KiB each, over 1,000 keys', async (t) => {
  const events = [...range(2000), 999_999].map((serial) => eventOf(serial));
  t.strictSame(new Set(events.map((event) => JSON.stringify(event).length)), new Set([1024]));
  t.equal(new Set(events.map(({ partitionkey }) => partitionkey)).size, 1000);
});

t.test('a repeat does not make up for a missing event', async (t) => {
  const tally = new Tally();
  for (const serial of [0, 2, 2, 7000]) tally.add(serial);
  await t.rejects(tally.complete(3, 1), { message: 'delivery 1 of 3 is missing' });
  tally.add(1);
  await t.resolves(tally.complete(3, 1));
});

t.test('figures are summarised by median, spread and ratio', async (t) => {
  t.equal(median([10, 1, 4, 2]), 3);
  t.equal(percentile(range(200).toReversed(), 99), 197);
  const table = tableOf(new Map(Object.entries({ a: { n: [3000, 1000, 2000] }, b: { n: [800] } })));
  t.equal(table.split('\n').at(-1), '| n | 2,000 (1,000 to 3,000) | 800 | 2.5   |');
});

const skip = process.platform !== 'linux' && 'the benchmark needs Linux';

t.test('a small run measures, says what it skips, and clears up', { skip }, async (t) => {
  const scratch = scratchFolder();
  const flags = '--cases http --seconds 1 --warm-ups 1 --rounds 1 --json --scratch'.split(' ');
  const { stdout, stderr } = await promisify(execFile)(
    process.execPath,
    [MAIN, ...flags, scratch],
    {
      env: { PATH: scratch },
    },
  );
  const { http } = JSON.parse(stdout);
  t.strictSame(Object.keys(http), ['actormesh']);
  t.equal(http.actormesh['events/s'].filter((rate) => rate > 0).length, 1);
  t.match(stderr, 'redis is skipped: redis-server is not on PATH');
  t.strictSame(readdirSync(scratch), []);
});
