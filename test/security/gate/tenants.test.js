import t from 'tap';
import { event } from '../../support/api.js';
import { eventually } from '../../support/wait.js';
import { idsOf, startGated, statusOf } from './support.js';

const { shop, billing, rival, operator } = await startGated(t);

t.test('two tenants use the same names and share nothing', async (t) => {
  const ids = await Promise.all(
    [shop, rival].map((each) => each.subscribe('c', 'orders', { group: 'g' })),
  );
  t.not(ids[0], ids[1]);
  await rival.subscribe('all', '+');
  const tail = await rival.sse('/events/tail?topic=orders&from=earliest&tenant=acme');
  t.teardown(tail.close);
  await shop.publish('orders', event('of acme', { emtenantid: 'globex' }), { tenant: 'globex' });
  await rival.publish('orders', event('of globex'));

  const [held] = await shop.receive('c', 1, { ack: false });
  t.equal(held.event.id, 'of acme');
  t.strictSame(idsOf(await rival.receive('c', 1)), ['of globex']);
  t.strictSame(idsOf(await rival.receive('all', 1)), ['of globex']);
  await eventually(() => tail.messages.length > 0);
  t.strictSame(
    tail.messages.map(({ data }) => JSON.parse(data).id),
    ['of globex'],
  );

  for (const verb of ['ack', 'nack', 'extend']) {
    t.equal(
      await statusOf(rival.ok('POST', `/events/${verb}`, { deliveryId: held.deliveryId })),
      409,
      verb,
    );
  }
  t.match(await operator.ok('GET', `/admin/subscriptions/${ids[0]}?tenant=acme`), { inFlight: 1 });
  t.equal(await statusOf(operator.ok('GET', `/admin/subscriptions/${ids[0]}?tenant=globex`)), 404);
});

t.test('admin routes list one tenant at a time', async (t) => {
  await shop.publish('only-acme', event(1));
  const namesIn = async (query) =>
    (await operator.ok('GET', `/admin/topics${query}`)).map(({ name }) => name);
  t.strictSame(await namesIn('?tenant=acme'), ['only-acme', 'orders']);
  t.strictSame(await namesIn('?tenant=globex'), ['orders']);
  t.strictSame(await namesIn(''), []);
  t.equal(await statusOf(namesIn('?tenant=a/b')), 400);
  t.equal(await statusOf(namesIn('?tenant=acme&tenant=globex')), 400);
  t.strictSame((await operator.ok('GET', '/admin/overview')).tenants, [
    'acme',
    'default',
    'globex',
  ]);
});

t.test('lite topics are apart too', async (t) => {
  await shop.ok('POST', '/events/lite/publish?topic=chat&lite=1', event('hello'));
  const take = (caller) => caller.ok('GET', '/events/lite/poll?topic=chat&lite=1&timeoutMs=0');
  t.strictSame(await take(rival), []);
  t.match(await take(shop), [{ id: 'hello' }]);
});

t.test(
  "nobody answers another tenant's request, or waits for another principal's reply",
  async (t) => {
    await billing.subscribe('pricer', 'prices');
    const ask = (caller) =>
      caller.ok('POST', '/events/request?topic=prices', event('ask', { emcorrelationid: 'known' }));
    const answer = (caller, id) =>
      caller.ok('POST', '/events/reply', { correlationId: 'known', event: event(id) });
    const asked = ask(shop);
    await billing.receive('pricer', 1);
    t.equal(await statusOf(answer(rival, 'forged')), 404);
    t.equal(await statusOf(ask(billing)), 400);
    await answer(billing, 'real');
    t.equal((await asked).id, 'real');
  },
);

t.test('a client id belongs to the principal that first used it', async (t) => {
  await shop.subscribe('mine', 'news');
  const tries = {
    subscribe: () => billing.subscribe('mine', 'other'),
    'its group': () => billing.subscribe('own', 'news', { group: 'mine' }),
    poll: () => billing.poll('mine'),
    stream: () => billing.ok('GET', '/events/stream?clientId=mine'),
    unsubscribe: () => billing.ok('POST', '/events/unsubscribe', { clientId: 'mine' }),
  };
  for (const [name, attempt] of Object.entries(tries))
    t.equal(await statusOf(attempt()), 403, name);
  t.equal(
    await statusOf(rival.subscribe('mine', 'news')),
    200,
    'in another tenant it is another id',
  );

  const race = await Promise.all(
    [shop, billing].map((each) => statusOf(each.subscribe('raced', 'news'))),
  );
  t.strictSame(race.sort(), [200, 403]);
});

t.test('a stream gets nothing more once another principal has adopted its id', async (t) => {
  const early = await shop.sse('/events/stream?clientId=adopted');
  t.teardown(early.close);
  await operator.ok('POST', '/events/subscribe?tenant=acme', {
    clientId: 'adopted',
    topic: 'left',
  });
  await billing.poll('adopted');
  await billing.publish('left', event('private'));
  t.strictSame(idsOf(await billing.receive('adopted', 1)), ['private']);
  t.strictSame(early.messages, []);
});

t.test('an id that was given up serves its new owner alone', async (t) => {
  await shop.subscribe('passed on', 'first');
  const old = await shop.sse('/events/stream?clientId=passed on'.replace(' ', '+'));
  t.teardown(old.close);
  await shop.ok('POST', '/events/unsubscribe', { clientId: 'passed on' });
  await billing.subscribe('passed on', 'second');
  await billing.publish('second', event('private'));
  t.strictSame(idsOf(await billing.receive('passed on', 1)), ['private']);
  t.strictSame(old.messages, []);
});
