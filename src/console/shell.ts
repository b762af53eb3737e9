import { agentsPage } from './agents-page.js';
import { type Api, type Overview, ApiError } from './api.js';
import { clusterPage } from './cluster-page.js';
import { connectorsPage } from './connectors-page.js';
import { deadLettersPage } from './dead-letters-page.js';
import { fill, h } from './dom.js';
import { OverviewHistory } from './history.js';
import { overviewPage } from './overview-page.js';
import { searchPage } from './search-page.js';
import { subscriptionsPage } from './subscriptions-page.js';
import { tasksPage } from './tasks-page.js';
import { topicsPage } from './topics-page.js';
import { linkTo, type PageContext, type View } from './view.js';
import { badge, brand, button, form, tab } from './widgets.js';

const TICK_MS = 1000;
/** A mesh so large that an overview takes long gets asked less often. */
const DELAY_FACTOR = 4;
const TICK_MS_MAX = 10_000;
const TOAST_MS = 6000;

const PAGES = new Map<string, { title?: string; open: (context: PageContext) => View }>([
  ['', { title: 'Overview', open: overviewPage }],
  ['topics', { title: 'Topics', open: topicsPage }],
  ['subscriptions', { title: 'Subscriptions', open: subscriptionsPage }],
  ['dead-letters', { title: 'Dead letters', open: deadLettersPage }],
  ['agents', { title: 'Agents', open: agentsPage }],
  ['tasks', { title: 'Tasks', open: tasksPage }],
  ['connectors', { title: 'Connectors', open: connectorsPage }],
  ['cluster', { title: 'Cluster', open: clusterPage }],
  ['search', { open: searchPage }],
]);

export interface Navigation {
  readonly toTenant: (tenant: string) => void;
  readonly signOut: (reason?: string) => void;
}

/** Shows the frame around the pages, and keeps the open one fresh. Returns what closes it. */
export function openShell(api: Api, first: Overview, navigation: Navigation): () => void {
  const overviews = new OverviewHistory();
  const closing = new AbortController();
  const nav = h('nav');
  const tenants: HTMLSelectElement = h('select', {
    'aria-label': 'Tenant',
    onchange: () => navigation.toTenant(tenants.value),
  });
  const errorBar = h('div', { class: 'error', role: 'alert' });
  const toasts = h('div', { class: 'toasts', role: 'status' });
  const main = h('main');
  let view: View | undefined;

  function route(): void {
    const [, given = '', subject = ''] = location.hash.split('/');
    const name = PAGES.has(given) ? given : '';
    fill(
      nav,
      ...[...PAGES].map(([page, { title }]) => title && tab(linkTo(page), title, page === name)),
    );
    view?.close?.();
    view = PAGES.get(name)?.open({
      api,
      overviews,
      subject: new URLSearchParams(`s=${subject}`).get('s') ?? '',
      isReadOnly: overviews.latest?.readOnly ?? true,
      act: (action) => void act(action),
    });
    main.replaceChildren(view?.element ?? '');
    void showingErrors(() => view?.refresh?.());
  }

  async function keepFresh(): Promise<void> {
    for (let delayMs = TICK_MS; ;) {
      await new Promise((resolve) => setTimeout(resolve, delayMs));
      if (closing.signal.aborted) return;
      const startMs = performance.now();
      if (!document.hidden) await refresh();
      const tookMs = performance.now() - startMs;
      delayMs = Math.min(TICK_MS_MAX, Math.max(TICK_MS, DELAY_FACTOR * tookMs));
    }
  }

  /** Backlogs cannot be measured during a hand-off, which is just when the cluster is worth seeing. */
  function refresh(): Promise<void> {
    return showingErrors(async () => {
      if (location.hash !== linkTo('cluster')) take(await api.get<Overview>('/admin/overview'));
      await view?.refresh?.();
    });
  }

  function take(overview: Overview): void {
    overviews.take(overview, performance.now());
    const optionOf = (tenant: string) => h('option', { selected: tenant === api.tenant }, tenant);
    fill(tenants, ...overview.tenants.map(optionOf));
  }

  async function showingErrors(load: () => unknown): Promise<void> {
    try {
      await load();
      errorBar.textContent = '';
    } catch (error) {
      if (error instanceof ApiError && error.status === 401)
        navigation.signOut('The token is no longer accepted.');
      else errorBar.textContent = (error as Error).message;
    }
  }

  async function act(action: () => Promise<string>): Promise<void> {
    const toast = await action().then(
      (text) => h('p', {}, text),
      (error: unknown) => h('p', { class: 'bad' }, (error as Error).message),
    );
    toasts.append(toast);
    setTimeout(() => toast.remove(), TOAST_MS);
    await refresh();
  }

  take(first);
  const bar = h(
    'header',
    { class: 'bar' },
    h('a', { class: 'brand', href: linkTo('') }, ...brand()),
    nav,
    searchBox(),
    tenants,
    first.readOnly && badge('read-only', 'quiet'),
    button('Sign out', () => navigation.signOut()),
  );
  document.body.replaceChildren(bar, errorBar, main, toasts);
  addEventListener('hashchange', route, { signal: closing.signal });
  route();
  void keepFresh();
  return () => {
    closing.abort();
    view?.close?.();
  };
}

function searchBox(): HTMLElement {
  const input = h('input', {
    type: 'search',
    required: true,
    placeholder: 'Find an event by id or key',
    'aria-label': 'Event id or key',
  });
  const search = () => (location.hash = linkTo('search', input.value.trim()));
  return form({ role: 'search' }, search, input);
}
