import type { CloudEvent } from './api.js';
import { type Attributes, type Child, h } from './dom.js';
import { linkTo } from './view.js';

/** What a line shows of an event's data before it is opened. */
const PREVIEW_LENGTH = 200;
const READ_ONLY = 'This token is read-only';

export type Tone = 'good' | 'busy' | 'warn' | 'bad' | 'quiet';

type Cell<Row> = (row: Row) => Child;
type Column<Row> = Cell<Row> | { readonly cell: Cell<Row>; readonly kind: 'number' | 'actions' };
/** Headings, and how to get each column's cell from a row. */
export type Columns<Row> = Readonly<Record<string, Column<Row>>>;

export const numeric = <Row>(cell: Cell<Row>): Column<Row> => ({ cell, kind: 'number' });

export const page = (...children: Child[]) => h('div', { class: 'page' }, ...children);
export const note = (...children: Child[]) => h('span', { class: 'note' }, ...children);
export const link = (pageName: string, subject: string, label: Child = subject) =>
  h('a', { href: linkTo(pageName, subject) }, label);
export const tab = (href: string, label: string, isOpen: boolean) =>
  h('a', { href, 'aria-current': isOpen && 'page' }, label);
export const brand = () => [h('img', { src: 'console/icon.svg', alt: '' }), 'actormesh'];
export const button = (label: string, onclick: () => unknown, attributes?: Attributes) =>
  h('button', { type: 'button', onclick, ...attributes }, label);
export const badge = (text: string, tone: Tone) => h('span', { class: `badge ${tone}` }, text);
export const empty = (text: string) => h('p', { class: 'empty' }, text);
export const heading = (title: string, ...extra: Child[]) =>
  h('div', { class: 'heading' }, h('h1', {}, title), ...extra);
export const field = (label: string, input: HTMLElement) =>
  h('label', {}, h('span', {}, label), input);

export function card(title: string, body: Child, ...extra: Child[]): HTMLElement {
  return h('section', { class: 'card' }, h('header', {}, h('h2', {}, title), ...extra), body);
}

export function stat(label: string, value: string, tone?: Tone): HTMLElement {
  return h('div', { class: `stat ${tone ?? ''}` }, h('span', {}, label), h('strong', {}, value));
}

/** A button that changes something, which a read-only token cannot. */
export function action(label: string, isReadOnly: boolean, onclick: () => unknown): HTMLElement {
  return button(label, onclick, { disabled: isReadOnly, title: isReadOnly && READ_ONLY });
}

/** A form that the browser does not send by itself. */
export function form(
  attributes: Record<string, string>,
  submit: () => unknown,
  ...children: Child[]
): HTMLElement {
  function onsubmit(event: Event): void {
    event.preventDefault();
    submit();
  }
  return h('form', { ...attributes, onsubmit }, ...children);
}

export function submitButton(label: string, isReadOnly: boolean): HTMLElement {
  return h('button', { class: 'primary', disabled: isReadOnly }, isReadOnly ? READ_ONLY : label);
}

export function table<Row>(
  columns: Columns<Row>,
  rows: readonly Row[],
  keyOf: (row: Row) => string,
  ifEmpty?: string,
): HTMLElement {
  if (ifEmpty && rows.length === 0) return empty(ifEmpty);
  const all = Object.entries(columns).map(([title, column]) =>
    'cell' in column ? { title, ...column } : { title, cell: column, kind: undefined },
  );
  const head = h('tr', {}, ...all.map(({ title, kind }) => h('th', { class: kind }, title)));
  const cellsOf = (row: Row) => all.map(({ cell, kind }) => h('td', { class: kind }, cell(row)));
  const body = rows.map((row) => h('tr', { 'data-key': keyOf(row) }, ...cellsOf(row)));
  const whole = h('table', {}, h('thead', {}, head), h('tbody', {}, ...body));
  return h('div', { class: 'scroll' }, whole);
}

/** One line, which opens to the whole event. */
export function eventLine(event: CloudEvent, ...lead: Child[]): HTMLElement {
  const whole = h('pre');
  const preview = 'data' in event && JSON.stringify(event.data).slice(0, PREVIEW_LENGTH);
  const summary = h(
    'summary',
    {},
    ...lead,
    h('bdi', { class: 'id' }, event.id),
    h('bdi', { class: 'type' }, event.type),
    h('bdi', { class: 'preview' }, preview),
  );
  const ontoggle = () => (whole.textContent ||= JSON.stringify(event, null, 2));
  return h('details', { class: 'event', ontoggle }, summary, whole);
}

/** Resolves to whether the operator went ahead. */
export function confirm(title: string, verb: string, warning: string, ...fields: Child[]) {
  const dialog = h('dialog', {}, h('h2', {}, title), h('p', {}, warning), ...fields);
  const cancel = button('Cancel', () => dialog.close(''));
  const goAhead = button(verb, () => dialog.close('yes'), { class: 'primary' });
  dialog.append(h('footer', {}, cancel, goAhead));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise<boolean>((resolve) =>
    dialog.addEventListener('close', () => {
      dialog.remove();
      resolve(dialog.returnValue === 'yes');
    }),
  );
}
