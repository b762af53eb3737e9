import t from 'tap';
import { checkLater } from './check-later.js';
import { checkConcurrency, checkRate } from './check-limits.js';
import { checkDedupe } from './dedupe.js';
import { checkFollowUps, newRun } from './follow-ups.js';

/** Each case changes a sound input, and expects the one violation that it names, or none. */
function cases(name, sound, check, rows) {
  t.test(name, async (t) => {
    for (const [title, change, expected] of [['a sound run passes', () => {}], ...rows]) {
      const input = sound();
      change(input);
      const found = Array.from(check(input), (violation) => violation.join(': '));
      t.equal(found.length, expected ? 1 : 0, title, { found });
      if (expected) t.match(found[0], expected, title);
    }
  });
}

const iso = (atMs) => new Date(atMs).toISOString();
const entryOf = (id, enteredMs, text = id) => ({ id, text, partition: 0, enteredMs });
const firingAt = (dueMs) =>
  entryOf(`tick@${iso(dueMs)}`, dueMs, JSON.stringify({ time: iso(dueMs) }));

/** Two delayed events, a reminder that replaces another, and one firing of a recurring schedule. */
function soundLater() {
  const sent = (startMs, delay) => ({ delay, startMs, confirmedMs: startMs + 5 });
  const [a, b] = [
    { ...sent(0, { delayMs: 1000 }), events: [{ id: 'a', text: 'a' }], answersMs: [1002, 1002] },
    { ...sent(10, { atMs: 2000 }), events: [{ id: 'b', text: 'b' }], answersMs: [2000] },
  ];
  const reminder = {
    name: 'reminder',
    puts: [
      { ...sent(0, { atMs: 2500 }), id: 'old', text: 'old', nextAtMs: 2500 },
      { ...sent(100, { atMs: 3000 }), id: 'new', text: 'new', nextAtMs: 3000 },
    ],
  };
  const tick = { name: 'tick', announcedMs: [4000], cancelledMs: 4500 };
  return {
    ...{ a, b, reminder },
    history: { delayed: [a, b], oneTime: [reminder], recurring: [tick] },
    log: [entryOf('a', 1010), entryOf('b', 2010), entryOf('new', 3010), firingAt(4000)],
    clocks: { aheadMs: 0, behindMs: 0, calmMs: 0, lateMsMax: 500 },
  };
}

cases('delayed events and schedules', soundLater, checkLater, [
  ['a lost event', ({ log }) => log.shift(), /durable: a was confirmed/],
  ['one that enters twice', ({ log }) => log.push(log[1]), /fires once: b/],
  ['one that has changed', ({ log }) => (log[0].text = '?'), /faithful: a/],
  ['a retry with another time', ({ b }) => b.answersMs.push(2001), /safe retry: b/],
  ['an early one', ({ log }) => (log[0].enteredMs = 1001), /not early: a/],
  [
    'a clock that is ahead explains it',
    ({ log, clocks }) => ([log[0].enteredMs, clocks.aheadMs] = [902, 100]),
  ],
  [
    'a delay that was cut short',
    ({ a, log }) => ([a.answersMs, log[0].enteredMs] = [[500], 500]),
    /not early: a/,
  ],
  ['a late one', ({ log }) => (log[1].enteredMs = 2501), /on time: b/],
  ['one that overtakes', ({ log }) => log.push(log.shift()), /due order: b entered ahead of a/],
  ['a reminder that is lost', ({ log }) => log.splice(2, 1), /durable: reminder/],
  ['or early', ({ log }) => (log[2].enteredMs = 2999), /not early: new/],
  ['or fires though replaced', ({ log }) => log.push(entryOf('old', 2500)), /cancelled: .* old/],
  ['or though cancelled', ({ reminder }) => (reminder.outcome = 'cancelled'), /said cancelled/],
  [
    'a PUT that was given up may come after the DELETE',
    ({ reminder }) => ([reminder.outcome, reminder.puts[1].wasRetried] = ['cancelled', true]),
  ],
  [
    'a DELETE that wrongly says that it has fired',
    ({ reminder, log }) => {
      reminder.outcome = 'fired';
      log.splice(2, 1);
    },
    /durable: reminder/,
  ],
  ['a due time that fires twice', ({ log }) => log.push(firingAt(4000)), /fires once: tick/],
  ['or never', ({ log }) => log.pop(), /durable: tick/],
  ['or early', ({ log }) => (log[3].enteredMs = 3999), /not early: tick/],
  ['or after the DELETE', ({ log }) => log.push(firingAt(5000)), /cancelled: tick/],
]);

/** Two copies of one event, and another that differs only in its key. */
function soundDedupe() {
  const copies = ['k', 'k', 'other'].map((partitionkey, data) => {
    const text = JSON.stringify({ source: 's', id: '1', partitionkey, data });
    return { text, startMs: 10 * data, judgedMs: 10 * data + 5, isConfirmed: true };
  });
  return { copies, history: { copies }, log: [copies[0], copies[2]] };
}

cases('dedupe', soundDedupe, checkDedupe, [
  ['a second copy', ({ log, copies }) => log.push(copies[1]), /stored once: s\/1\/k/],
  ['another key taken for a copy', ({ log }) => log.pop(), /durable: s\/1\/other/],
  ['the wrong copy', ({ log, copies }) => (log[0] = copies[1]), /a later copy/],
]);

/** An event whose handler ran twice. */
function soundFollowUps() {
  const runs = [];
  const [first, second] = [newRun(runs, 'e'), newRun(runs, 'e')];
  [first.isPublished, second.isPublished] = [true, false];
  return { first, second, runs, log: [...first.followUps], deadIds: [] };
}

cases('follow-ups', soundFollowUps, checkFollowUps, [
  ['those of two runs', ({ log, second }) => log.push(...second.followUps), /of 2 runs/],
  ['one that is there twice', ({ log }) => log.push(log[0]), /stored 2 and 1 times/],
  ['one that is missing', ({ log }) => log.pop(), /stored 1 and 0 times/],
  ['none', ({ log, first }) => ([log.length, first.isPublished] = [0, false]), /has no follow-ups/],
  ['those of the wrong run', (run) => (run.log = run.second.followUps), /was told/],
  ['those of a dead letter', ({ deadIds }) => deadIds.push('e'), /follow-ups once/],
]);

const spanOf = (id, fromMs, untilMs, value = 'x') => ({ id, value, fromMs, untilMs });

cases(
  'a concurrency limit',
  () => [spanOf('a', 0, 10), spanOf('b', 5, 20), spanOf('c', 10, 30), spanOf('d', 0, 30, 'y')],
  (spans) => checkConcurrency({ max: 2 }, spans),
  [['one too many', ([a]) => (a.untilMs = 11), /a, b, c were open for "x"/]],
);

cases(
  'a rate limit',
  () => {
    const spans = [0, 0, 100, 200, 5000, 5000].map((atMs, id) => spanOf(id, atMs, atMs + 1));
    return { spans: [...spans, spanOf('other', 0, 1, 'y')], jumps: [] };
  },
  ({ spans, jumps }) => checkRate({ perSecond: 10, burst: 2 }, spans, jumps),
  [
    ['one too many', ({ spans }) => spans.push(spanOf('z', 210, 211)), /5 for "x" within 211 ms/],
    ['tokens that were saved up', ({ spans }) => spans.push(spanOf('z', 5001, 5002)), /3 for "x"/],
    ['an answer may have been slow', ({ spans }) => spans.push(spanOf('z', 210, 300))],
    [
      'a clock that is ahead refills the bucket',
      ({ spans, jumps }) =>
        spans.push(spanOf('z', 210, 211)) && jumps.push({ atMs: 205, byMs: 9000 }),
    ],
    [
      'but only to its size',
      ({ spans, jumps }) => {
        spans.push(...['x', 'y', 'z'].map((id) => spanOf(id, 210, 211)));
        jumps.push({ atMs: 205, byMs: 9000 });
      },
      /rate limit/,
    ],
  ],
);
