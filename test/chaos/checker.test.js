import t from 'tap';
import { check, pauses } from './checker.js';
import { checkTasks } from './tasks.js';

const settled = (kind, startMs) => ({ kind, startMs, confirmedMs: startMs + 1 });

/** Two events of one key, which each of two groups receives in a poll of its own and acks. */
function soundRun() {
  const log = ['a', 'b'].map((id, offset) => ({ id, text: `{${id}}`, partition: 0, offset }));
  const history = {
    policy: { groups: ['g', 'h'], ackTimeoutMs: 1000, maxAttempts: 2 },
    publishes: log.map((entry, index) => {
      return { ...entry, key: 'k', startMs: 2 * index, confirmedMs: 2 * index + 1 };
    }),
    holders: [],
    receipts: [],
    faults: [],
  };
  const hold = (beganMs, group = 'g') =>
    history.holders.push({ group, beganMs, droppedMs: Infinity }) - 1;
  const receive = (id, holder, atMs, settlement, attempt = 1) => {
    const entry = log.find((each) => each.id === id);
    history.receipts.push({ ...entry, holder, atMs, attempt, settlement });
    return history.receipts.at(-1);
  };
  const [g, h] = [hold(10), hold(10, 'h')];
  const [a, b] = [receive('a', g, 11, settled('ack', 20)), receive('b', g, 12, settled('ack', 20))];
  receive('a', h, 13, settled('ack', 20));
  receive('b', h, 14, settled('ack', 20));
  return { history, log, deadLetters: [], hold, receive, a, b };
}

/** Changes the sound run, and expects just these violations: none, or a promise and its detail. */
function expect(title, change, promise, detail) {
  t.test(title, async (t) => {
    const run = soundRun();
    change(run);
    run.history.receipts.sort((x, y) => x.atMs - y.atMs);
    const violations = check(run.history, run);
    t.strictSame([...new Set(violations.map((each) => each.promise))], promise ? [promise] : []);
    if (promise) t.match(violations[0].detail, detail);
  });
}

const third = { id: 'c', key: 'k', text: '{c}', startMs: 30, partition: 0, offset: 2 };

/** Group g fails `b` at first, and gets it again in a new poll. */
function retry({ b, hold, receive }, first, second) {
  b.settlement = first;
  return receive('b', hold(2000), 2001, second, 2);
}

expect('a sound run passes', () => {});
expect('an unconfirmed event may be missing', ({ history }) => {
  history.publishes.push({ ...third, confirmedMs: Infinity });
});
expect(
  'a confirmed event may not',
  ({ history }) => history.publishes.push({ ...third, confirmedMs: 31 }),
  'durable',
  'c was confirmed',
);
expect(
  'nor may one that was delivered',
  ({ history, log }) => {
    history.publishes[1].confirmedMs = Infinity;
    log.pop();
  },
  'durable',
  'b was delivered',
);

expect(
  'a confirmation must name the place in the log',
  ({ history }) => (history.publishes[1].offset = 0),
  'one history',
  'b was confirmed at 0:0',
);
expect('so must a delivery', ({ b }) => (b.offset = 7), 'one history', 'b was delivered at 0:7');
expect(
  'two events may not share an offset',
  ({ history, log }) => {
    for (const each of [...log, ...history.publishes, ...history.receipts]) each.offset = 0;
  },
  'one history',
  '0:0 follows 0:0',
);
expect(
  'an event may not overtake one that was confirmed before it was sent',
  ({ history }) => Object.assign(history.publishes[0], { startMs: 5, confirmedMs: 6 }),
  'one history',
  'a overtook b',
);

expect(
  'an event is stored once',
  ({ log }) => log.push({ ...log[1], offset: 2 }),
  'stored once',
  'b is at 0:1 and 0:2',
);
expect('the log is faithful', ({ log }) => (log[0].text = '{A}'), 'faithful', 'a came out as {A}');
expect('and so is a delivery', ({ b }) => (b.text = '{B}'), 'faithful', 'b came out as {B}');

expect(
  'each group gets every event',
  ({ history }) => history.receipts.pop(),
  'at least once',
  'h: b was neither',
);
expect('again after a nack', ({ b }) => (b.settlement.kind = 'nack'), 'at least once', 'g: b');

expect(
  'a poll that began after an ack may not get the event',
  ({ hold, receive }) => receive('a', hold(22), 23, settled('ack', 24)),
  'acked is final',
  'g: a went to holder 2',
);
expect('one that began before the confirmation may', ({ hold, receive }) => {
  receive('a', hold(20), 23, settled('ack', 24));
});
expect(
  'an old connection may not, once it has had an event that is younger than the ack',
  ({ history, log, a, receive }) => {
    history.publishes.push({ ...third, confirmedMs: 31 });
    log.push(third);
    receive('c', 0, 32, settled('ack', 40));
    receive('c', 1, 32, settled('ack', 40));
    receive('a', a.holder, 33, settled('ack', 40));
  },
  'acked is final',
  'g: a went to holder 0',
);

expect(
  'a key stays in one partition',
  ({ history, log }) => {
    const all = [...log, ...history.publishes, ...history.receipts];
    for (const each of all) if (each.id === 'b') each.partition = 1;
  },
  'key order',
  'several partitions',
);
expect("a key's events come in order", ({ b }) => (b.atMs = 10.5), 'key order', 'ahead of a');
expect(
  'a later event may not go to another holder',
  ({ b, hold }) => (b.holder = hold(10)),
  'key order',
  'b went to holder 2 ahead of a',
);
expect(
  'nor to the same one, after it has nacked the earlier',
  ({ history, a, b, hold, receive }) => {
    a.settlement = settled('nack', 12);
    Object.assign(history.publishes[1], { startMs: 13.5, confirmedMs: 14 });
    b.atMs = 15;
    receive('a', hold(30), 31, settled('ack', 32), 2);
  },
  'key order',
  'b went to holder 0 ahead of a',
);
expect(
  'two holders may not have a key at once',
  ({ hold, receive }) => receive('a', hold(14), 15, settled('ack', 20)),
  'key order',
  'holders 0 and 2 both had k',
);
expect('unless a fault has cut the first off', ({ history, hold, receive }) => {
  history.faults.push({ name: 'kill', atMs: 13 });
  history.holders[0].droppedMs = 16;
  receive('a', hold(14), 15, settled('ack', 20));
});
expect("or a nack has taken back the key's later events", ({ a, hold, receive }) => {
  a.settlement = settled('nack', 13);
  receive('a', hold(14), 15, settled('ack', 16), 2);
});
expect('or the second got it too late for its lease to be sure', ({ a, b, hold, receive }) => {
  a.atMs = 1500;
  b.atMs = 1501;
  a.settlement = b.settlement = settled('ack', 1510);
  receive('a', hold(1400), 1401, settled('ack', 1510), 2);
});

expect('a nack uses an attempt', (run) => retry(run, settled('nack', 20), settled('ack', 2002)));
expect('so does a time-out', (run) => retry(run, undefined, settled('ack', 2002)));
expect(
  'nothing else does',
  (run) => retry(run, settled('release', 20), settled('ack', 2002)),
  'fair attempts',
  'b reached attempt 2',
);
/** The first delivery of `b` never arrives, and the second comes at `atMs`. */
function swallow({ b, history, hold }, fault, atMs) {
  history.faults.push({ name: 'a fault', atMs: 11, ...fault });
  Object.assign(b, { holder: hold(30), atMs, attempt: 2, settlement: settled('ack', atMs + 1) });
}
expect('but for a silent fault that outlasts a lease', (run) =>
  swallow(run, { isSilent: true }, 1100),
);
expect(
  'not one that is shorter',
  (run) => swallow(run, { isSilent: true }, 900),
  'fair attempts',
  'b reached',
);
expect(
  'nor one that the mesh knows of',
  (run) => swallow(run, {}, 1100),
  'fair attempts',
  'b reached',
);
expect('a key moves on once a swallowed last attempt has timed out', (run) => {
  const { history, deadLetters, a, b, hold } = run;
  history.faults.push({ name: 'a fault', atMs: 30, isSilent: true });
  a.settlement = settled('nack', 20);
  deadLetters.push({ id: 'a', group: 'g' });
  Object.assign(b, { holder: hold(30), atMs: 1100, settlement: settled('ack', 1101) });
});
expect('the last failure makes a dead letter', (run) => {
  retry(run, settled('nack', 20), settled('nack', 2002));
  run.deadLetters.push({ id: 'b', group: 'g' });
});
expect(
  'but only one',
  (run) => {
    retry(run, settled('nack', 20), settled('nack', 2002));
    run.deadLetters.push({ id: 'b', group: 'g' }, { id: 'b', group: 'g' });
  },
  'stored once',
  'b has 2 dead letters',
);
expect(
  'and an earlier failure makes none',
  ({ b, deadLetters }) => {
    b.settlement.kind = 'nack';
    deadLetters.push({ id: 'b', group: 'g' });
  },
  'fair attempts',
  'b was dead-lettered',
);

t.test('a pause is the longest wait for a confirmation, counted from its fault', async (t) => {
  const faults = [100, 500, 900].map((atMs) => ({ name: `at ${atMs}`, atMs }));
  const waits = [
    [0, 90],
    [95, 300],
    [310, 320],
    [600, 630],
    [950, Infinity],
  ];
  const publishes = waits.map(([startMs, confirmedMs]) => ({ startMs, confirmedMs }));
  t.strictSame(pauses({ faults, publishes }), [
    { name: 'at 100', pauseMs: 200 },
    { name: 'at 500', pauseMs: 30 },
    { name: 'at 900', pauseMs: 0 },
  ]);
});

t.test('each broken promise about tasks is reported', async (t) => {
  const good = () => ({
    sends: [{ id: 't', idAgain: 't' }],
    replies: [
      { id: 't', epoch: 1, data: 'late', isAccepted: false },
      { id: 't', epoch: 2, data: 'done', isAccepted: true },
    ],
    cancels: [{ id: 't', isAccepted: false }],
    ends: [{ id: 't', state: 'completed' }],
    updates: [{ state: 'submitted' }, { state: 'submitted' }, { state: 'completed', data: 'done' }],
    listed: 1,
  });
  const promisesOf = (change) => {
    const run = good();
    change(run);
    const outcome = { updates: new Map([['t', run.updates]]), listed: run.listed };
    return Array.from(checkTasks(run, outcome), ([promise]) => promise);
  };
  t.strictSame(
    promisesOf(() => {}),
    [],
  );
  for (const [promises, change] of [
    [['safe retry'], ({ sends }) => (sends[0].idAgain = 'u')],
    [['one final state'], ({ updates }) => updates.splice(2, 0, { state: 'failed' })],
    [['one final state'], ({ ends }) => (ends[0].state = 'failed')],
    [['one final state'], ({ cancels }) => (cancels[0].isAccepted = true)],
    [['durable'], ({ updates }) => (updates[2].data = 'other')],
    [
      ['durable', 'fenced'],
      ({ updates }) => updates.splice(2, 0, { state: 'working', data: 'late' }),
    ],
    [['any node'], (run) => (run.listed = 0)],
  ]) {
    t.strictSame(promisesOf(change), promises, String(change));
  }
});
