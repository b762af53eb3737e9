import type { SubscriptionFigures } from './api.js';
import { h } from './dom.js';
import { count, duration } from './format.js';
import { listPage } from './list-page.js';
import { linkTo, type PageContext, type View } from './view.js';
import { action, badge, confirm, empty, field, table } from './widgets.js';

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
  const warning = h(
    'p',
    {},
    'What was acked after that place is delivered again, and what is unacked before it never is.',
  );
  if (
    !(await confirm(
      `Seek ${name}`,
      'Seek',
      warning,
      field('Go on from', place),
      field('Local time', time),
    ))
  )
    return;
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
  if (rows.length === 0) return empty('There is no subscription.');
  const topicLink = (page: string, topic: string, text: string) =>
    topic.includes('+') ? text : h('a', { href: linkTo(page, topic) }, text);
  return table<SubscriptionFigures>(
    [
      {
        title: 'Subscription',
        cell: ({ name, subscriptionId }) => h('strong', { title: subscriptionId }, name),
      },
      { title: 'Topic', cell: ({ topic }) => topicLink('topics', topic, topic) },
      { title: 'State', cell: stateOf },
      { title: 'Backlog', kind: 'number', cell: ({ backlog }) => count(backlog) },
      { title: 'In flight', kind: 'number', cell: ({ inFlight }) => count(inFlight) },
      {
        title: 'Oldest',
        kind: 'number',
        cell: ({ oldestUnackedAgeMs: ms }) => (ms === null ? '–' : duration(ms)),
      },
      {
        title: 'Given up',
        kind: 'number',
        cell: ({ topic, deadLettered: dead }) =>
          dead > 0 ? topicLink('dead-letters', topic, count(dead)) : '0',
      },
      {
        title: 'Lost',
        kind: 'number',
        cell: ({ lostToRetention: lost }) =>
          lost > 0 ? badge(`${count(lost)} to retention`, 'bad') : '0',
      },
      { title: '', kind: 'actions', cell: (row) => actionsFor(row, context) },
    ],
    rows,
    ({ subscriptionId }) => subscriptionId,
  );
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
