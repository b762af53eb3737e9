import t from 'tap';
import { nextCronMs } from '../../dist/src/model/schedule-cron.js';

const MINUTE_MS = 60_000;
const DAY_MS = 24 * 60 * MINUTE_MS;

function firings(cron, timezone, from, count) {
  let atMs = Date.parse(from);
  return Array.from({ length: count }, () =>
    new Date((atMs = nextCronMs({ cron, timezone }, atMs))).toISOString().slice(5, 16),
  );
}

t.test('a skipped time fires at the next valid instant, and a repeated one once', async (t) => {
  t.strictSame(firings('30 2 * * *', 'Europe/Berlin', '2027-03-27T00:00Z', 3), [
    '03-27T01:30',
    '03-28T01:00',
    '03-29T00:30',
  ]);
  t.strictSame(firings('30 2 * * *', 'Europe/Berlin', '2027-10-30T00:00Z', 3), [
    '10-30T00:30',
    '10-31T00:30',
    '11-01T01:30',
  ]);
  t.strictSame(firings('0 0 29 2 *', 'UTC', '2027-01-01T00:00Z', 1), ['02-29T00:00']);
});

const PATTERNS = {
  '*/15 * * * *': (local) => local.getUTCMinutes() % 15 === 0,
  '15,45 0-2 * * *': (local) => local.getUTCHours() <= 2 && local.getUTCMinutes() % 30 === 15,
  '@daily': (local) => local.getTime() % DAY_MS === 0,
  '30 23 * * *': (local) => local.getUTCHours() === 23 && local.getUTCMinutes() === 30,
};

/** A day on which each zone's clocks change. Samoa skipped a whole day. */
const CHANGES = {
  'America/New_York': ['2024-03-10', '2024-11-03'],
  'Australia/Lord_Howe': ['2024-04-06', '2024-10-05'],
  'America/Santiago': ['2024-04-07', '2024-09-08'],
  'Pacific/Chatham': ['2024-04-06', '2024-09-28'],
  'Pacific/Apia': ['2011-12-30'],
};

t.test('from any instant, the next is when the local clock first reaches a match', async (t) => {
  const stepMs = 15 * MINUTE_MS;
  for (const [timezone, days] of Object.entries(CHANGES)) {
    const options = { timeZone: timezone, dateStyle: 'short', timeStyle: 'medium' };
    const format = new Intl.DateTimeFormat('sv', options);
    for (const day of days) {
      const instants = Array.from(
        { length: 300 },
        (_, at) => Date.parse(day) - DAY_MS + at * stepMs,
      );
      const locals = instants.map((atMs) => Date.parse(`${format.format(atMs)}Z`));
      t.not(locals.at(-1) - locals[0], instants.at(-1) - instants[0], `${timezone} changes`);
      for (const [cron, matches] of Object.entries(PATTERNS)) {
        let reachedMs = locals[0];
        const expected = instants.filter((_, at) => {
          let isDue = false;
          while (reachedMs < locals[at]) isDue = matches(new Date((reachedMs += stepMs))) || isDue;
          return isDue;
        });
        const starts = instants.filter((atMs) => atMs < expected.at(-1));
        t.strictSame(
          starts.map((atMs) => nextCronMs({ cron, timezone }, atMs)),
          starts.map((atMs) => expected.find((dueMs) => dueMs > atMs)),
          `${cron} around ${day}`,
        );
      }
    }
  }
});
