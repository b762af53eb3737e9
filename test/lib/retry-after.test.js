import t from 'tap';
import { parseRetryAfter } from '../../dist/src/lib/retry-after.js';

// Away from UTC, so that a date read as local time shows.
process.env.TZ = 'Asia/Tokyo';

t.test('Retry-After is read as seconds or as any of the three HTTP dates', (t) => {
  const nowMs = Date.UTC(2026, 0, 5, 12, 0, 0);
  for (const [header, delayMs] of [
    ['0', 0],
    ['120', 120_000],
    ['9'.repeat(400), 2 ** 31 - 1],
    ['Mon, 05 Jan 2026 12:00:30 GMT', 30_000],
    ['Monday, 05-Jan-26 12:00:30 GMT', 30_000],
    ['Mon Jan  5 12:00:30 2026', 30_000],
    ['Mon, 05 Jan 2026 11:00:00 GMT', 0],
    ...[undefined, '', '-1', '1.5', 'soon', 'Monday'].map((junk) => [junk, undefined]),
  ]) {
    t.equal(parseRetryAfter(header, nowMs), delayMs, String(header).slice(0, 40));
  }
  t.end();
});
