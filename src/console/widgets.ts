import type { CloudEvent } from './api.js';
import { type Child, h } from './dom.js';

/** What a line shows of an event's data before it is opened. */
const PREVIEW_LENGTH = 200;
const READ_ONLY = 'This token is read-only';

export type Tone = 'good' | 'busy' | 'warn' | 'bad' | 'quiet';

export interface Column<Row> {
  readonly title: string;
  readonly cell: (row: Row) => Child;
  readonly kind?: 'number' | 'actions';
}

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

/** One that changes something, which a read-only token cannot. */
export function action(label: string, isReadOnly: boolean, onclick: () => unknown): HTMLElement {
  return h(
    'button',
    {
      type: 'button',
      disabled: isReadOnly,
      title: isReadOnly ? READ_ONLY : undefined,
      onclick,
    },
    label,
  );
}

/** One that the browser does not send by itself. */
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
  columns: readonly Column<Row>[],
  rows: readonly Row[],
  keyOf: (row: Row) => string,
): HTMLElement {
  const head = h('tr', {}, ...columns.map(({ title, kind }) => h('th', { class: kind }, title)));
  const body = rows.map((row) =>
    h(
      'tr',
      { 'data-key': keyOf(row) },
      ...columns.map(({ cell, kind }) => h('td', { class: kind }, cell(row))),
    ),
  );
  return h(
    'div',
    { class: 'scroll' },
    h('table', {}, h('thead', {}, head), h('tbody', {}, ...body)),
  );
}

/** One line, which opens to the whole event. */
export function eventLine(event: CloudEvent, ...lead: Child[]): HTMLElement {
  const whole = h('pre');
  const summary = h(
    'summary',
    {},
    ...lead,
    h('bdi', { class: 'id' }, event.id),
    h('bdi', { class: 'type' }, event.type),
    h(
      'bdi',
      { class: 'preview' },
      'data' in event && JSON.stringify(event.data).slice(0, PREVIEW_LENGTH),
    ),
  );
  const ontoggle = () => (whole.textContent ||= JSON.stringify(event, null, 2));
  return h('details', { class: 'event', ontoggle }, summary, whole);
}

/** Resolves to whether the operator went ahead. */
export function confirm(title: string, verb: string, ...body: Child[]): Promise<boolean> {
  const button = (label: string, value: string, style?: string) =>
    h('button', { type: 'button', class: style, onclick: () => dialog.close(value) }, label);
  const dialog: HTMLDialogElement = h(
    'dialog',
    {},
    h('h2', {}, title),
    ...body,
    h('footer', {}, button('Cancel', ''), button(verb, 'yes', 'primary')),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener('close', () => {
      dialog.remove();
      resolve(dialog.returnValue === 'yes');
    }),
  );
}
