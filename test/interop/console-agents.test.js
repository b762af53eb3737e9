import { askForInput } from 'actormesh/agent';
import t from 'tap';
import { curlAgent, reply, send, show, startAgent } from '../agents/support.js';
import { READ_ONLY_TOKEN, startGated } from '../security/gate/support.js';
import { startMesh } from '../support/mesh.js';
import { launch, openConsole } from './browser.js';

const MARKUP = '</pre><img src=x onerror=alert(1)>';
const browser = await launch(t);
const { server, api } = await startMesh(t);
const stateIs = (page, state) =>
  page.locator('.stat', { hasText: 'State' }).getByText(state).waitFor();

t.test('a task is sent, answered and followed, and all that it says stays text', async (t) => {
  await startAgent(t, api, 'helper', () => ({ [MARKUP]: 1, id: 2n ** 64n }));
  const handler = async function* (task) {
    if (task.turn === 1) return askForInput(`${MARKUP}?`);
    yield 'one ';
    yield task.text;
    await task.ask('helper', MARKUP);
  };
  const card = { description: MARKUP, skills: [{ id: MARKUP }], iconUrl: 'javascript:alert(1)' };
  await startAgent(t, api, 'writer', handler, { card });
  const { page, faults, visit, press } = await openConsole(t, browser, server.url);
  const hasNoMarkup = async () =>
    t.equal(await page.locator('main img, main a:not([href^="#/"])').count(), 0);

  await visit('Agents');
  await page.locator('tr', { hasText: MARKUP }).getByText('online').waitFor();
  await hasNoMarkup();
  await visit('writer');
  await page.locator('.said', { hasText: MARKUP }).waitFor();
  await hasNoMarkup();
  await page.getByLabel('Message').fill(MARKUP);
  await press('Send');
  await stateIs(page, 'input required');
  await page.getByLabel('Message').fill(MARKUP);
  await press('Send');
  await stateIs(page, 'completed');
  t.strictSame(await page.locator('.timeline .said').allTextContents(), [
    MARKUP,
    `${MARKUP}?`,
    MARKUP,
    `one ${MARKUP}`,
  ]);
  t.equal(await page.getByLabel('Message').isVisible(), false);
  await hasNoMarkup();

  await page.locator('tr', { hasText: 'helper' }).getByRole('link').first().click();
  await page.getByText('for task').waitFor();
  await page.locator('.said', { hasText: `"${MARKUP}": 1` }).waitFor();
  await page.locator('.said', { hasText: '"id": 18446744073709551616' }).waitFor();
  await hasNoMarkup();
  t.strictSame(faults, []);
});

t.test('a timeline shows a lease that ran out, and the task is cancelled', async (t) => {
  const agent = await curlAgent(api, 'flaky', { mesh: { leaseMs: 100 } });
  const id = await send(api, 'flaky', 'x', { parentTaskId: MARKUP, contextId: MARKUP });
  await agent.next();
  const { page, faults, visit, press } = await openConsole(t, browser, server.url);
  await visit('Tasks');
  await page.getByRole('link', { name: 'writer' }).waitFor();
  await page.getByLabel('State').selectOption('SUBMITTED');
  await page.getByRole('link', { name: 'writer' }).waitFor({ state: 'detached' });
  await visit(id.slice(0, 8));
  await page
    .locator('.timeline li', { hasText: 'the lease ran out' })
    .getByText('epoch 2')
    .waitFor();
  await press('Cancel task');
  await press('End the task');
  await stateIs(page, 'cancelled');
  t.has(await show(api, id), { state: 'CANCELLED' });
  t.equal(await page.locator('main img').count(), 0);
  t.strictSame(faults, []);
});

t.test("the read-only token sees another tenant's tasks, and can press nothing", async (t) => {
  const { server, shop } = await startGated(t);
  const agent = await curlAgent(shop, 'a');
  const id = await send(shop, 'a');
  await reply(shop, await agent.next(), 'input-required', 'Which?');
  const { page, visit } = await openConsole(t, browser, server.url, { token: READ_ONLY_TOKEN });
  await page.getByLabel('Tenant').selectOption('acme');
  await page.getByText('a2a/v1/agent/request/a').waitFor();
  await visit('Tasks');
  await visit(id.slice(0, 8));
  await page.getByText('from shop to a').waitFor();
  t.equal(await page.locator('main button:disabled').count(), 2);
  t.equal(await page.locator('main button:enabled').count(), 0);
});
