import { fill, h } from './dom.js';
import { compact, count, moment } from './format.js';
import { linkTo, type PageContext, type View } from './view.js';
import { badge, type Column, empty, heading, table, type Tone } from './widgets.js';

interface Connector {
  readonly id: string;
  readonly className: string;
  readonly mode: string;
  readonly topic: string;
  readonly owner: string | null;
  readonly state: string;
  readonly rate: number;
  readonly lag: number | null;
  readonly refused: number;
  readonly lastError: string | null;
  readonly lastErrorAtMs: number | null;
}

const TONES: Partial<Record<string, Tone>> = {
  running: 'good',
  starting: 'busy',
  retrying: 'bad',
  silent: 'bad',
  unassigned: 'warn',
};

const text = (value: string | null) => h('bdi', {}, value ?? '–');

const COLUMNS: readonly Column<Connector>[] = [
  { title: 'Connector', cell: ({ id }) => text(id) },
  { title: 'Plugin', cell: ({ className, mode }) => text(`${className} ${mode}`) },
  { title: 'Topic', cell: ({ topic }) => h('a', { href: linkTo('topics', topic) }, text(topic)) },
  { title: 'Worker', cell: ({ owner }) => text(owner) },
  { title: 'State', cell: ({ state }) => badge(state, TONES[state] ?? 'quiet') },
  { title: 'Rate', kind: 'number', cell: ({ rate }) => `${compact(rate)}/s` },
  { title: 'Lag', kind: 'number', cell: ({ lag }) => (lag === null ? '–' : count(lag)) },
  { title: 'Refused', kind: 'number', cell: ({ refused }) => count(refused) },
  {
    title: 'Last error',
    cell: ({ lastError, lastErrorAtMs }) =>
      text(lastError && `${moment(lastErrorAtMs ?? 0)}: ${lastError}`),
  },
];

export function connectorsPage({ api }: PageContext): View {
  const list = h('section', { class: 'card' });
  async function refresh(): Promise<void> {
    const connectors = await api.get<Connector[]>('/admin/connectors');
    fill(
      list,
      connectors.length > 0
        ? table(COLUMNS, connectors, ({ id }) => id)
        : empty('There are none. The command actormesh connectors runs them.'),
    );
  }
  return { element: h('div', { class: 'page' }, heading('Connectors'), list), refresh };
}
