import { fill, h } from './dom.js';
import { compact, count, dateTime } from './format.js';
import type { PageContext, View } from './view.js';
import { badge, type Columns, heading, link, numeric, page, table, type Tone } from './widgets.js';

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

const COLUMNS: Columns<Connector> = {
  Connector: ({ id }) => text(id),
  Plugin: ({ className, mode }) => text(`${className} ${mode}`),
  Topic: ({ topic }) => link('topics', topic, text(topic)),
  Worker: ({ owner }) => text(owner),
  State: ({ state }) => badge(state, TONES[state] ?? 'quiet'),
  Rate: numeric(({ rate }) => `${compact(rate)}/s`),
  Lag: numeric(({ lag }) => count(lag)),
  Refused: numeric(({ refused }) => count(refused)),
  'Last error': ({ lastError, lastErrorAtMs }) =>
    text(lastError && `${dateTime(lastErrorAtMs ?? 0)}: ${lastError}`),
};

export function connectorsPage({ api }: PageContext): View {
  const list = h('section', { class: 'card' });
  const ifEmpty = 'There are none. The command actormesh connectors runs them.';
  async function refresh(): Promise<void> {
    const connectors = await api.get<Connector[]>('/admin/connectors');
    const rows = table(COLUMNS, connectors, ({ id }) => id, ifEmpty);
    fill(list, rows);
  }
  return { element: page(heading('Connectors'), list), refresh };
}
