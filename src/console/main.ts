import { Api, type Overview, ApiError } from './api.js';
import { h } from './dom.js';
import { openShell } from './shell.js';
import { brand, field, form } from './widgets.js';

// The token is kept for this tab only, and never in a cookie, which other sites could ride on.
const TOKEN = 'actormesh-token';
const TENANT = 'actormesh-tenant';

let closeShell: (() => void) | undefined;

async function enter(
  token: string,
  tenant = sessionStorage.getItem(TENANT) ?? 'default',
): Promise<void> {
  const api = new Api(token, tenant);
  try {
    const overview = await api.get<Overview>('/admin/overview');
    sessionStorage.setItem(TOKEN, token);
    sessionStorage.setItem(TENANT, tenant);
    closeShell?.();
    closeShell = openShell(api, overview, {
      toTenant: (other) => void enter(token, other),
      signOut: askForToken,
    });
  } catch (error) {
    askForToken(
      error instanceof ApiError && error.status === 401
        ? 'That is not an admin token.'
        : (error as Error).message,
    );
  }
}

function askForToken(reason?: string): void {
  closeShell?.();
  sessionStorage.removeItem(TOKEN);
  const input = h('input', {
    type: 'password',
    required: true,
    pattern: '\\s*[!-~]+\\s*',
    autocomplete: 'current-password',
  });
  document.body.replaceChildren(
    form(
      { class: 'card sign-in' },
      () => enter(input.value.trim()),
      h('div', { class: 'brand' }, ...brand()),
      field('Admin token', input),
      h(
        'p',
        { class: 'note' },
        'A server that was given none keeps its own in the file admin-token, in its data folder.',
      ),
      reason && h('p', { class: 'error', role: 'alert' }, reason),
      h('button', { class: 'primary' }, 'Sign in'),
    ),
  );
  input.focus();
}

const linked = new URLSearchParams(location.hash.slice(1)).get('token');
if (linked !== null) history.replaceState(null, '', location.pathname);
const token = linked ?? sessionStorage.getItem(TOKEN);
if (token === null) askForToken();
else await enter(token);
