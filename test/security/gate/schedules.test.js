import t from 'tap';
import { HOUR_MS, schedulesOf } from '../../actors/topics/schedule/support.js';
import { event } from '../../support/api.js';
import { eventually } from '../../support/wait.js';
import { allow, startGated, statusOf } from './support.js';

const acl = [
  allow('shop', '*', 'PUBLISH'),
  allow('billing', '*', 'SUBSCRIBE'),
  allow('rival', '*'),
];
const { api, shop, billing, rival, operator } = await startGated(t, { acl });
const reminder = { event: event(1), delayMs: HOUR_MS };

async function statusesOf(caller, topic) {
  const { put, get, list, cancel } = schedulesOf(caller, topic);
  const statuses = [];
  for (const call of [() => put('a', reminder), () => get('a'), list, () => cancel('a')])
    statuses.push(await statusOf(call()));
  return [...statuses, await statusOf(caller.publish(topic, event(1), { delayMs: HOUR_MS }))];
}

t.test('the right to publish covers schedules, within its tenant', async (t) => {
  const { ticket } = await shop.ok('POST', '/events/ticket', { topic: 't', publish: true });
  for (const [caller, topic, status] of [
    [shop, 't', 200],
    [billing, 't', 403],
    [api.as(ticket), 'other', 403],
  ])
    t.strictSame(await statusesOf(caller, topic), Array(5).fill(status));
  t.strictSame(
    await statusesOf(api.as(ticket), 't'),
    [403, 403, 403, 403, 200],
    'a ticket only delays',
  );

  await schedulesOf(shop, 't').put('own', reminder);
  await rival.publish('t', event(1));
  t.equal(await statusOf(schedulesOf(rival, 't').cancel('own')), 404);
  t.strictSame((await operator.ok('GET', '/admin/trace?id=1&tenant=globex')).scheduled, []);
});

t.test('a recurring schedule skips its firings while its author may not publish', async (t) => {
  const { put, get } = schedulesOf(shop, 'tick');
  const shown = () => operator.ok('GET', '/events/schedules/a?topic=tick&tenant=acme');
  await put('a', { event: event(1), everyMs: 100 });
  await operator.ok('PUT', '/admin/gate', { acl: acl.slice(1) });
  const paused = await shown();
  t.match(paused.pausedFor, /does not allow PUBLISH/);
  await eventually(async () => (await shown()).nextAt > paused.nextAt, 'a firing to be skipped');
  t.equal((await shown()).lastFiredAt, paused.lastFiredAt);

  await operator.ok('PUT', '/admin/gate', { acl });
  await eventually(async () => (await get('a')).lastFiredAt !== paused.lastFiredAt);
});

t.test('quotas are charged when an event is scheduled', async (t) => {
  await operator.ok('PUT', '/admin/gate', { acl, quotas: { acme: { THROUGHPUT: 0 } } });
  t.strictSame(await statusesOf(shop, 't'), [429, 404, 200, 404, 429]);
});
