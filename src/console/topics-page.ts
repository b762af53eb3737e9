import type { TopicSummary } from './api.js';
import { fill, h } from './dom.js';
import { bytes, count, duration, dateTime } from './format.js';
import { listPage } from './list-page.js';
import { publishForm } from './publish-form.js';
import { subscriptionTable } from './subscriptions-page.js';
import { liveTail } from './tail.js';
import type { PageContext, View } from './view.js';
import { card, type Columns, heading, link, numeric, page, stat, table } from './widgets.js';

const retentionOf = ({ retentionMs, retentionIsDefault }: TopicSummary) =>
  retentionMs === null
    ? 'for ever'
    : duration(retentionMs) + (retentionIsDefault ? ', or until settled' : '');

const COLUMNS: Columns<TopicSummary> = {
  Topic: ({ name }) => link('topics', name),
  Partitions: numeric(({ partitions }) => count(partitions)),
  Retention: numeric(retentionOf),
  Created: numeric(({ createdAt }) => dateTime(createdAt)),
};

export const topicsPage = (context: PageContext): View =>
  context.subject === '' ? allTopics(context) : oneTopic(context);

function allTopics({ api }: PageContext): View {
  const ifEmpty = 'There is no such topic. One appears with its first event.';
  return listPage({
    title: 'Topics',
    load: () => api.get<TopicSummary[]>('/admin/topics'),
    textOf: ({ name }) => name,
    draw: (rows) => table(COLUMNS, rows, ({ name }) => name, ifEmpty),
  });
}

function oneTopic(context: PageContext): View {
  const { api, overviews, subject: name } = context;
  const [stats, subscriptions] = [h('div', { class: 'stats' }), h('div')];
  const tail = liveTail(api, name);

  async function refresh(): Promise<void> {
    const [topic, readers] = await Promise.all([
      api.get<TopicSummary & { events: number; bytes: number }>(
        `/admin/topics/${encodeURIComponent(name)}`,
      ),
      api.get<{ subscriptionId: string }[]>('/admin/subscriptions', { topic: name }),
    ]);
    // Only now, since a tail would create a topic that is not there.
    tail.ensureOpen();
    fill(
      stats,
      stat('Events', count(topic.events)),
      stat('Size', bytes(topic.bytes)),
      stat('Partitions', count(topic.partitions)),
      stat('Retention', retentionOf(topic)),
    );
    const ids = new Set(readers.map(({ subscriptionId }) => subscriptionId));
    const rows = overviews.latest?.subscriptions?.filter(({ subscriptionId }) =>
      ids.has(subscriptionId),
    );
    fill(subscriptions, subscriptionTable(rows ?? [], context));
  }
  const publish = card('Publish', publishForm(context, name));
  const pair = h('div', { class: 'pair wide' }, tail.element, publish);
  const element = page(heading(name), stats, pair, card('Subscriptions', subscriptions));
  return { element, refresh, close: tail.close };
}
