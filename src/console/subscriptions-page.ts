import type { SubscriptionFigures } from './api.js';
import { h } from './dom.js';
import { count, duration } from './format.js';
import { listPage } from './list-page.js';
import type { PageContext, View } from './view.js';
import {
  action,
  badge,
  type Columns,
  confirm,
  empty,
  field,
  link,
  numeric,
  table,
} from './widgets.js';

function stateOf({ paused, blockedKeys, backlog, inFlight }: SubscriptionFigures): HTMLElement {
  if (paused) return badge('paused', 'warn');
  if (blockedKeys > 0) return badge(`${count(blockedKeys)} blocked`, 'bad');
  if (backlog === 0) return badge('caught up', 'good');
  return inFlight > 0 ? badge('delivering', 'busy') : badge('waiting', 'quiet');
}

async function seek(
  { subscriptionId, name }: SubscriptionFigures,
  { api, act }: PageContext,
): Promise<void> {
  const time = h('input', { type: 'datetime-local', step: '1', disabled: true });
  const place: HTMLSelectElement = h(
    'select',
    { onchange: () => (time.disabled = place.value !== 'time') },
    h('option', { value: 'earliest' }, 'The earliest event'),
    h('option', { value: 'latest' }, 'The end, skipping the backlog'),
    h('option', { value: 'time' }, 'A time'),
  );
  const warning =
    'What was acked after that place is delivered again, and what is unacked before it never is.';
  const fields = [field('Go on from', place), field('Local time', time)];
  if (!(await confirm(`Seek ${name}`, 'Seek', warning, ...fields))) return;
  act(async () => {
    if (place.value === 'time' && time.value === '')
      throw new Error('No time was given, so nothing was changed.');
    const to = place.value === 'time' ? new Date(time.value).toISOString() : place.value;
    await api.post(`/admin/subscriptions/${subscriptionId}/seek`, { to });
    return `${name} goes on from ${to}.`;
  });
}

function actionsFor(subscription: SubscriptionFigures, context: PageContext): HTMLElement {
  const { api, act, isReadOnly } = context;
  const { subscriptionId, name, paused, blockedKeys } = subscription;
  const verb = (label: string, route: string, done: string) =>
    action(label, isReadOnly, () =>
      act(async () => {
        await api.post(`/admin/subscriptions/${subscriptionId}/${route}`);
        return `${name} ${done}.`;
      }),
    );
  return h(
    'span',
    { 'data-key': String(paused) },
    !paused && blockedKeys > 0 && verb('Retry', 'resume', 'tries its blocked keys again'),
    paused ? verb('Resume', 'resume', 'is resumed') : verb('Pause', 'pause', 'is paused'),
    action('Seek…', isReadOnly, () => seek(subscription, context)),
  );
}

export function subscriptionTable(
  rows: readonly SubscriptionFigures[],
  context: PageContext,
): HTMLElement {
  if (context.overviews.latest?.subscriptions === null)
    return empty('A partition cannot be reached at the moment.');
  const topicLink = (page: string, topic: string, text: string) =>
    topic.includes('+') ? text : link(page, topic, text);
  const columns: Columns<SubscriptionFigures> = {
    Subscription: ({ name, subscriptionId }) => h('strong', { title: subscriptionId }, name),
    Topic: ({ topic }) => topicLink('topics', topic, topic),
    State: stateOf,
    Backlog: numeric(({ backlog }) => count(backlog)),
    'In flight': numeric(({ inFlight }) => count(inFlight)),
    Oldest: numeric(({ oldestUnackedAgeMs: ms }) => (ms === null ? '–' : duration(ms))),
    'Given up': numeric(({ topic, deadLettered: dead }) =>
      dead > 0 ? topicLink('dead-letters', topic, count(dead)) : '0',
    ),
    Lost: numeric(({ lostToRetention: lost }) =>
      lost > 0 ? badge(`${count(lost)} to retention`, 'bad') : '0',
    ),
    '': { kind: 'actions', cell: (row) => actionsFor(row, context) },
  };
  return table(columns, rows, ({ subscriptionId }) => subscriptionId, 'There is no subscription.');
}

export function subscriptionsPage(context: PageContext): View {
  return listPage({
    title: 'Subscriptions',
    load: () =>
      (context.overviews.latest?.subscriptions ?? []).toSorted(
        (a, b) => a.topic.localeCompare(b.topic) || a.name.localeCompare(b.name),
      ),
    textOf: ({ name, topic }) => `${name} ${topic}`,
    draw: (rows) => subscriptionTable(rows, context),
  });
}
