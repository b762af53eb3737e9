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
import { badge, form } from './widgets.js';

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

/** The frame around the pages, and the loop that keeps the open one fresh. */
export class Shell {
  readonly #api: Api;
  readonly #navigation: Navigation;
  readonly #overviews = new OverviewHistory();
  readonly #closing = new AbortController();
  readonly #nav = h('nav');
  readonly #tenants: HTMLSelectElement = h('select', {
    'aria-label': 'Tenant',
    onchange: () => this.#navigation.toTenant(this.#tenants.value),
  });
  readonly #trouble = h('div', { class: 'trouble', role: 'alert' });
  readonly #toasts = h('div', { class: 'toasts', role: 'status' });
  readonly #main = h('main');
  #view: View | undefined;

  constructor(api: Api, first: Overview, navigation: Navigation) {
    this.#api = api;
    this.#navigation = navigation;
    this.#take(first);
    const brand = h(
      'a',
      { class: 'brand', href: linkTo('') },
      h('img', { src: 'console/icon.svg', alt: '' }),
      'actormesh',
    );
    const signOut = h(
      'button',
      { type: 'button', onclick: () => navigation.signOut() },
      'Sign out',
    );
    const bar = h(
      'header',
      { class: 'bar' },
      brand,
      this.#nav,
      searchBox(),
      this.#tenants,
      first.readOnly && badge('read-only', 'quiet'),
      signOut,
    );
    document.body.replaceChildren(bar, this.#trouble, this.#main, this.#toasts);
    addEventListener('hashchange', () => this.#route(), { signal: this.#closing.signal });
    this.#route();
    void this.#keepFresh();
  }

  close(): void {
    this.#closing.abort();
    this.#view?.close?.();
  }

  #route(): void {
    const [, given = '', subject = ''] = location.hash.split('/');
    const name = PAGES.has(given) ? given : '';
    const links = [...PAGES].map(
      ([page, { title }]) =>
        title && h('a', { href: linkTo(page), 'aria-current': page === name && 'page' }, title),
    );
    fill(this.#nav, ...links);
    this.#view?.close?.();
    this.#view = PAGES.get(name)?.open({
      api: this.#api,
      overviews: this.#overviews,
      subject: new URLSearchParams(`s=${subject}`).get('s') ?? '',
      isReadOnly: this.#overviews.latest?.readOnly ?? true,
      act: (action) => void this.#act(action),
    });
    this.#main.replaceChildren(this.#view?.element ?? '');
    void this.#showingErrors(() => this.#view?.refresh?.());
  }

  async #keepFresh(): Promise<void> {
    for (let delayMs = TICK_MS; ;) {
      await new Promise((resolve) => setTimeout(resolve, delayMs));
      if (this.#closing.signal.aborted) return;
      const startMs = performance.now();
      if (!document.hidden) await this.#refresh();
      delayMs = Math.min(
        TICK_MS_MAX,
        Math.max(TICK_MS, DELAY_FACTOR * (performance.now() - startMs)),
      );
    }
  }

  /** Backlogs cannot be measured during a hand-off, which is just when the cluster is worth seeing. */
  #refresh(): Promise<void> {
    return this.#showingErrors(async () => {
      if (location.hash !== linkTo('cluster'))
        this.#take(await this.#api.get<Overview>('/admin/overview'));
      await this.#view?.refresh?.();
    });
  }

  #take(overview: Overview): void {
    this.#overviews.take(overview, Date.now());
    fill(
      this.#tenants,
      ...overview.tenants.map((tenant) =>
        h('option', { selected: tenant === this.#api.tenant }, tenant),
      ),
    );
  }

  async #showingErrors(load: () => unknown): Promise<void> {
    try {
      await load();
      this.#trouble.textContent = '';
    } catch (error) {
      if (error instanceof ApiError && error.status === 401)
        this.#navigation.signOut('The token is no longer accepted.');
      else this.#trouble.textContent = (error as Error).message;
    }
  }

  async #act(action: () => Promise<string>): Promise<void> {
    const toast = await action().then(
      (text) => h('p', {}, text),
      (error: unknown) => h('p', { class: 'bad' }, (error as Error).message),
    );
    this.#toasts.append(toast);
    setTimeout(() => toast.remove(), TOAST_MS);
    await this.#refresh();
  }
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
