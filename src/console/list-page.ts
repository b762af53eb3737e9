import { fill, h } from './dom.js';
import { count } from './format.js';
import type { View } from './view.js';
import { empty, heading, page } from './widgets.js';

const SHOWN_MAX = 500;

interface List<Row> {
  readonly title: string;
  readonly load: () => readonly Row[] | Promise<readonly Row[]>;
  /** What the filter looks in. */
  readonly textOf: (row: Row) => string;
  readonly draw: (rows: readonly Row[]) => HTMLElement;
}

/** A page that is one list, with a filter above it. */
export function listPage<Row>({ title, load, textOf, draw }: List<Row>): View {
  const list = h('section', { class: 'card' });
  const filter = h('input', {
    type: 'search',
    placeholder: 'Filter',
    'aria-label': 'Filter',
    oninput: show,
  });
  let all: readonly Row[] = [];

  function show(): void {
    const rows = all.filter((row) => textOf(row).includes(filter.value));
    const hidden = rows.length - SHOWN_MAX;
    fill(
      list,
      draw(rows.slice(0, SHOWN_MAX)),
      hidden > 0 && empty(`Filter to see the other ${count(hidden)}.`),
    );
  }
  async function refresh(): Promise<void> {
    all = await load();
    show();
  }
  return { element: page(heading(title, filter), list), refresh };
}
