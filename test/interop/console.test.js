import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { READ_ONLY_TOKEN, startGated } from '../security/gate/support.js';
import { ADMIN_TOKEN, event } from '../support/api.js';
import { startMesh } from '../support/mesh.js';
import { spawnMesh } from '../support/process.js';
import { eventually } from '../support/wait.js';
import { launch, openConsole } from './browser.js';

const MARKUP = '<img src=x onerror=alert(1)>';
const browser = await launch(t);
const { server, api } = await startMesh(t);
const idsInTail = (page) => page.locator('.tail .id').allTextContents();

t.test('it asks for the token, and keeps it out of the address', async (t) => {
  const { page, press } = await openConsole(t, browser, server.url, { token: '' });
  await page.getByLabel('Admin token').fill('wrong');
  await press('Sign in');
  await page.getByText('That is not an admin token.').waitFor();
  await page.getByLabel('Admin token').fill(ADMIN_TOKEN);
  await press('Sign in');
  await page.getByText('Furthest behind').waitFor();
  await page.reload();
  await page.getByText('Furthest behind').waitFor();

  const linked = await openConsole(t, browser, server.url);
  await linked.page.getByText('Furthest behind').waitFor();
  t.equal(linked.page.url(), `${server.url}/console`);
});

t.test('the overview follows throughput and backlog', async (t) => {
  await api.subscribe('billing', 'orders');
  const { page, faults } = await openConsole(t, browser, server.url);
  await page.getByText('caught up').waitFor();
  await api.publish(
    'orders',
    range(1234).map((id) => event(id)),
  );
  await page.locator('.stat', { hasText: 'Backlog' }).getByText('1,234').waitFor();
  for (const series of ['published', 'backlog']) {
    const points = await page.locator(`g.${series} polyline`).getAttribute('points');
    t.ok(
      points.split(' ').some((point) => Number(point.split(',')[1]) < 160),
      `${series} has left the floor`,
    );
  }
  t.strictSame(faults, []);
});

t.test('a subscription is paused, resumed and moved', async (t) => {
  const { page, visit, press } = await openConsole(t, browser, server.url);
  await visit('Subscriptions');
  await press('Pause');
  await page.getByText('paused', { exact: true }).waitFor();
  t.strictSame(await api.poll('billing'), []);
  await press('Resume');
  await page.getByText('waiting', { exact: true }).waitFor();
  await press('Seek…');
  await page.getByLabel('Go on from').selectOption('latest');
  await press('Seek');
  await t.resolves(page.getByText('caught up').waitFor());
});

t.test('what is published shows in the tail, as text and with its numbers unchanged', async (t) => {
  await api.subscribe(MARKUP, `a/${MARKUP}`);
  const { page, faults, visit, press } = await openConsole(t, browser, server.url);
  await visit('Topics');
  await visit(`a/${MARKUP}`);
  await page.getByLabel('Id', { exact: true }).fill(MARKUP);
  await page.getByLabel('Data').fill('{ oops');
  await press('Publish');
  await page.getByText('The data is not JSON').waitFor();
  await page
    .getByLabel('Data')
    .fill(`{\n"note": "${MARKUP}", "n": 637831257272814404, "m": 1.10 }`);
  await press('Publish');
  await page.locator('.tail summary').click();
  await page.locator('.tail pre', { hasText: '"n": 637831257272814404,\n    "m": 1.10' }).waitFor();
  t.strictSame(await idsInTail(page), [MARKUP]);
  t.equal(await page.locator('main img').count(), 0);
  t.strictSame(faults, []);
});

t.test('a dead letter shows its reason, is found by a search, and is replayed', async (t) => {
  await api.subscribe('shipping', 'orders', { from: 'latest' });
  await api.publish('orders', event('order-123', { partitionkey: 'ada' }));
  await api.receive('shipping', 1);
  await api.nack(await api.receive('billing', 1, { ack: false }), {
    deadLetter: true,
    reason: MARKUP,
  });
  const { page, faults, visit, press } = await openConsole(t, browser, server.url);
  await visit('Dead letters');
  await page.locator('.letter .badge', { hasText: MARKUP }).waitFor();

  for (const text of ['order-123', 'ada']) {
    await page.getByLabel('Event id or key').fill(text);
    await page.keyboard.press('Enter');
    await page.getByText(`Where is ${text}?`).waitFor();
    await page.locator('tr', { hasText: 'billing' }).getByText('dead', { exact: true }).waitFor();
    await page.locator('tr', { hasText: 'shipping' }).getByText('acked').waitFor();
  }
  await visit('Dead letters');
  await press('Replay', page.locator('.letter'));
  t.match(await api.receive('billing', 1), [{ event: { id: 'order-123' } }]);
  await page.getByText('Nothing is waiting here.').waitFor();
  t.strictSame(faults, []);
});

t.test('the read-only token sees any tenant, and can press nothing', async (t) => {
  const gated = await startGated(t);
  await gated.shop.subscribe('c', 'of-acme');
  await gated.shop.publish('of-acme', event('seen'));
  const { page, visit } = await openConsole(t, browser, gated.server.url, {
    token: READ_ONLY_TOKEN,
  });
  await page.getByLabel('Tenant').selectOption('acme');
  await visit('of-acme');
  await page.locator('.tail').getByText('seen').waitFor();
  await page.getByRole('button', { name: 'Pause' }).waitFor();
  t.strictSame(await page.locator('main button:enabled').allTextContents(), ['Hold']);
});

t.test("a tail's EventSource resumes across a crash, missing and repeating nothing", async (t) => {
  const first = await spawnMesh(t);
  await first.api.publish('t', event('before', { partitionkey: 'k' }));
  const { page, visit } = await openConsole(t, browser, first.url);
  const resumed = [];
  page.on(
    'request',
    async (request) =>
      request.url().includes('/events/tail') &&
      resumed.push((await request.allHeaders().catch(() => ({})))['last-event-id']),
  );
  await visit('Topics');
  await visit('t');
  await page.locator('.tail').getByText('before').waitFor();
  await first.kill();
  await page.getByText('reconnecting').waitFor();

  const elsewhere = await startMesh(t, { data: first.data });
  await elsewhere.api.publish('t', event('meanwhile', { partitionkey: 'k' }));
  await elsewhere.server.close();
  const second = await spawnMesh(t, { data: first.data, port: first.port });
  await second.api.publish('t', event('after', { partitionkey: 'k' }));
  await eventually(async () => (await idsInTail(page)).includes('after'));
  t.strictSame(await idsInTail(page), ['after', 'meanwhile', 'before']);
  t.ok(resumed.some(Boolean), 'the browser itself sent Last-Event-ID');
});

t.test('a list is filtered as one types', async (t) => {
  const mesh = await startMesh(t);
  await mesh.api.subscribe('ann', 'apples');
  await mesh.api.subscribe('pat', 'pears');
  const { page, visit, faults } = await openConsole(t, browser, mesh.server.url);
  const link = (name) => page.getByRole('link', { name, exact: true });
  for (const title of ['Topics', 'Subscriptions']) {
    await visit(title);
    await page.getByRole('heading', { name: title }).waitFor();
    await link('apples').waitFor();
    await page.getByLabel('Filter').fill('pea');
    await link('apples').waitFor({ state: 'detached' });
    t.equal(await link('pears').count(), 1, title);
    await page.getByLabel('Filter').fill('plums');
    await page.getByText('There is no').waitFor();
  }
  t.strictSame(faults, []);
});
