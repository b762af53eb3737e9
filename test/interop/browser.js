import { chromium } from 'playwright-core';
import { ADMIN_TOKEN } from '../support/api.js';
import { requireProgram } from './support.js';

/** Chromium, until the test ends. It can resolve no name, and so reaches only loopback. */
export async function launch(t) {
  const args = ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1', '--no-proxy-server'];
  const browser = await chromium.launch({ executablePath: requireProgram(t, 'chromium'), args });
  t.teardown(() => browser.close());
  return browser;
}

/** The console in a tab of its own. `faults` grows with each script error and foreign request. */
export async function openConsole(t, browser, url, { token = ADMIN_TOKEN, ...options } = {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 860 }, ...options });
  t.teardown(() => page.close());
  const faults = [];
  page.on('pageerror', ({ message }) => faults.push(message));
  page.on(
    'console',
    (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()),
  );
  page.on('request', (request) => request.url().startsWith(url) || faults.push(request.url()));
  await page.goto(`${url}/console${token ? `#token=${token}` : ''}`);
  const visit = (name) => page.getByRole('link', { name, exact: true }).first().click();
  const press = (name, within = page) => within.getByRole('button', { name, exact: true }).click();
  return { page, faults, visit, press };
}
