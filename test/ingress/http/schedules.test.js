import t from 'tap';
import { range } from '../../../dist/src/lib/collections.js';
import {
  HOUR_MS,
  scheduledOf,
  schedulePath,
  schedulesOf,
  timeIn,
  untilFired,
} from '../../actors/topics/schedule/support.js';
import { event } from '../../support/api.js';
import { startMesh } from '../../support/mesh.js';
import { eventually } from '../../support/wait.js';
import { isRefused, storedIds } from '../support.js';

const { api } = await startMesh(t, { runtime: { passivateAfterMs: 20 } });

t.test('a reminder is put off by a PUT, and cancelled by a DELETE', async (t) => {
  const { put, get, cancel } = schedulesOf(api, 'remind');
  const name = 'cart/7 ü.😀';
  const first = await put(name, { event: event(1), delayMs: HOUR_MS });
  const { nextAt } = first;
  t.strictSame(first, {
    name,
    topic: 'remind',
    at: nextAt,
    nextAt,
    lastFiredAt: null,
    event: event(1),
  });
  const again = () => put(name, { event: event(1), delayMs: HOUR_MS });
  const moved = await eventually(() => again().then((own) => own.nextAt > nextAt && own));
  t.strictSame(await get(name), moved);
  t.strictSame(await scheduledOf(api, 'remind'), { events: 0, schedules: 1, nextAt: moved.nextAt });
  t.match((await api.admin('GET', '/trace?topic=remind&id=1')).scheduled, [{ schedule: name }]);

  t.strictSame(await cancel(name), { cancelled: true, fired: false, firedAt: null });
  t.strictSame(await scheduledOf(api, 'remind'), { events: 0, schedules: 0, nextAt: null });
  for (const gone of [get, cancel, schedulesOf(api, 'absent').get])
    await t.rejects(gone(name), { status: 404, code: 'SCHEDULE_NOT_FOUND' });
});

t.test('one that has fired says so, and a retry of its PUT does not fire again', async (t) => {
  const { put, get, cancel, list } = schedulesOf(api, 'once');
  const text =
    '{"specversion":"1.0","id":"1","source":"s","type":"t","data":[9007199254740993,1.10]}';
  const body = `{"event":${text},"delayMs":1}`;
  await put('a', body);
  await untilFired(api, 'once');
  const fired = await get('a');
  t.match(fired, { nextAt: null, lastFiredAt: /Z$/ });
  t.strictSame(await put('a', body), fired);
  t.strictSame(await cancel('a'), { cancelled: false, fired: true, firedAt: fired.lastFiredAt });
  t.strictSame(await list(), { schedules: [], next: null });
  await api.subscribe('once', 'once', { from: 'earliest' });
  t.ok((await api.request('GET', '/events/poll?clientId=once')).text.includes(text));

  await put('a', { event: event(2), delayMs: 1 });
  await untilFired(api, 'once');
  t.strictSame((await storedIds(api, 'once')).sort(), ['1', '2']);
  await put('a', { event: event(3), delayMs: HOUR_MS });
  t.match(await cancel('a'), { cancelled: true, fired: false });
  await t.rejects(get('a'), { status: 404 }, 'the earlier firing is forgotten');
});

t.test('a DELETE that races the firing tells the truth', async (t) => {
  const { put, cancel } = schedulesOf(api, 'race');
  const answers = await Promise.all(
    range(60).map(async (id) => {
      await put(id, { event: event(id), delayMs: 2 * id });
      return cancel(id);
    }),
  );
  await untilFired(api, 'race');
  const fired = answers.flatMap((answer, id) => (answer.fired ? String(id) : []));
  t.strictSame((await storedIds(api, 'race')).sort(), fired.sort());
});

t.test('each firing of a recurring one has its own id and time, in phase', async (t) => {
  const { put, cancel } = schedulesOf(api, 'tick');
  await api.subscribe('tick', 'tick');
  const { nextAt } = await put('tick', { event: event(1, { partitionkey: 'k' }), everyMs: 100 });
  const events = (await api.receive('tick', 3)).map((entry) => entry.event);
  t.equal(events[0].time, nextAt);
  for (const own of events) {
    t.strictSame(own, event(`tick@${own.time}`, { partitionkey: 'k', time: own.time }));
    t.equal((Date.parse(own.time) - Date.parse(nextAt)) % 100, 0);
  }
  t.equal(new Set(events.map(({ id }) => id)).size, events.length);
  t.match(await cancel('tick'), { cancelled: true, fired: true });
  t.strictSame(await scheduledOf(api, 'tick'), { events: 0, schedules: 0, nextAt: null });
});

t.test('the same recurring one changes nothing, and a new event keeps the phase', async (t) => {
  const { put } = schedulesOf(api, 'same');
  const first = await put('a', { event: event(1), everyMs: HOUR_MS });
  await eventually(() => Date.now() + HOUR_MS > Date.parse(first.nextAt));
  t.strictSame(await put('a', { event: event(2, { time: timeIn(0) }), everyMs: HOUR_MS }), first);
  const changed = event(1, { data: 'new' });
  t.strictSame(await put('a', { event: changed, everyMs: HOUR_MS }), { ...first, event: changed });
  t.match(await put('a', { event: changed, cron: '0 9 1 1 *', timezone: 'Asia/Kolkata' }), {
    everyMs: undefined,
    timezone: 'Asia/Kolkata',
    nextAt: /-01-01T03:30:00.000Z$/,
  });
});

t.test('the list has each name once, in pages that large events cut short', async (t) => {
  const { put, list } = schedulesOf(api, 'list');
  const names = range(40).map((index) => `n${String(index).padStart(2, '0')}`);
  const dataOf = (index) => 'x'.repeat(index < 12 ? 600_000 : 0);
  for (const [index, name] of names.entries())
    await put(name, { event: event(name, { data: dataOf(index) }), cron: '@yearly' });
  const pages = [];
  for (let next = ''; next !== null;) {
    const page = await list({ max: 15, cursor: next });
    pages.push(page.schedules.map(({ name }) => name));
    next = page.next;
  }
  t.strictSame(pages.flat(), names);
  t.ok(pages[0].length < 15 && pages.every(({ length }) => length > 0 && length <= 15));
  await t.rejects(list({ cursor: '!' }), { status: 400 });
});

t.test('a bad schedule is refused by name', async (t) => {
  const put = (body, name = 'a') => api.request('PUT', schedulePath('bad', name), body);
  for (const [fields, cause] of [
    [{}, /give at, delayMs, everyMs or cron/],
    [{ delayMs: 1, everyMs: 1000 }, /only one of/],
    [{ at: 'noon' }, /at "noon" is not an RFC 3339 time/],
    [{ at: '2999-01-01T00:00:00Z' }, /at 2999-01-01.* more than 366 days/],
    [{ everyMs: 99 }, /everyMs 99 is not a whole number from 100/],
    [{ cron: '61 * * * *' }, /cron "61 \* \* \* \*": .*minute/],
    [{ cron: '0 0 30 2 *' }, /cron "0 0 30 2 \*": it never matches/],
    [{ cron: '2999-01-01T00:00:00' }, /five fields/],
    [{ cron: '@daily', timezone: 'Mars/Olympus' }, /timezone "Mars\/Olympus"/],
    [{ cron: '@daily', timezone: '+01:00' }, /timezone "\+01:00"/],
    [{ cron: '@daily', timezone: 'BST' }, /timezone "BST"/],
    [{ delayMs: 1, timezone: 'UTC' }, /only with cron/],
    [{ delay: 1 }, /unknown field 'delay'/],
    [{ delayMs: 1, event: undefined }, /missing field 'event'/],
  ])
    isRefused(t, await put({ event: event(1), ...fields }), 400, 'INVALID_REQUEST', cause);
  isRefused(t, await put({ event: {}, delayMs: 1 }), 400, 'INVALID_EVENT', /specversion/);
  const good = { event: event(1), delayMs: 1 };
  isRefused(t, await put(good, 'x'.repeat(256)), 400, 'INVALID_NAME', /255 bytes/);
});
