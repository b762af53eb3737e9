import type { CloudEvent, TopicSummary } from './api.js';
import { fill, h } from './dom.js';
import { count, dateTime } from './format.js';
import { linkTo, type PageContext, type View } from './view.js';
import {
  action,
  badge,
  button,
  confirm,
  empty,
  eventLine,
  heading,
  note,
  page,
  tab,
} from './widgets.js';

const SUFFIX = '_DLQ';
const PAGE_ENTRIES = '50';

interface DeadLetter {
  readonly id: string;
  readonly event: CloudEvent;
  readonly subscriptionId: string;
  readonly attempts: number;
  readonly reason: string;
  readonly time: string;
}

export function replay({ api, act }: PageContext, topic: string, entries?: string[]): void {
  act(async () => {
    const done = await api.post<{ replayed: number; skipped: number }>(
      '/admin/dead-letters/replay',
      { entries },
      { topic },
    );
    const skipped =
      done.skipped > 0 ? ` ${count(done.skipped)} stay, since their subscription is gone.` : '';
    return `Replayed ${count(done.replayed)}.${skipped}`;
  });
}

export function deadLettersPage(context: PageContext): View {
  const { api, overviews, act, isReadOnly } = context;
  const tabs = h('nav', { class: 'tabs' });
  const tools = h('span');
  const list = h('section', { class: 'card' });
  let cursor: string | undefined;
  let shown = '';

  async function discard(topic: string, { id, event }: DeadLetter): Promise<void> {
    if (!(await confirm(`Discard ${event.id}`, 'Discard', 'It can no longer be replayed.'))) return;
    act(async () => {
      await api.post('/admin/dead-letters/discard', { entries: [id] }, { topic });
      return `Discarded ${event.id}.`;
    });
  }

  async function replayAll(topic: string): Promise<void> {
    const warning = 'Each goes back to the subscription that gave up on it.';
    if (await confirm(`Replay all of ${topic}`, 'Replay', warning)) replay(context, topic);
  }

  function row(topic: string, entry: DeadLetter): HTMLElement {
    const { id, event, subscriptionId, attempts, reason, time } = entry;
    const subscription = overviews.latest?.subscriptions?.find(
      (each) => each.subscriptionId === subscriptionId,
    );
    const caption = `${subscription?.name ?? subscriptionId} gave up at ${dateTime(time)}, after attempt ${attempts}`;
    const buttons = [
      action('Replay', isReadOnly, () => replay(context, topic, [id])),
      action('Discard', isReadOnly, () => discard(topic, entry)),
    ];
    return h(
      'article',
      { class: 'letter' },
      h('header', {}, badge(reason, 'bad'), note(caption), ...buttons),
      eventLine(event),
    );
  }

  function turnTo(start: string | undefined): Promise<void> {
    cursor = start;
    return refresh();
  }

  async function refresh(): Promise<void> {
    const all = await api.get<TopicSummary[]>('/admin/topics');
    const topics = all.flatMap(({ name }) =>
      name.endsWith(SUFFIX) ? name.slice(0, -SUFFIX.length) : [],
    );
    const topic = context.subject || topics[0];
    fill(tabs, ...topics.map((name) => tab(linkTo('dead-letters', name), name, name === topic)));
    if (topic === undefined) {
      fill(list, empty('No subscription has given up on an event.'));
      return;
    }
    const { entries, next } = await api.get<{ entries: DeadLetter[]; next: string | null }>(
      '/admin/dead-letters',
      { topic, cursor, max: PAGE_ENTRIES },
    );
    // Drawing it again would close the events that are open.
    if (shown === (shown = JSON.stringify([topic, cursor, next, entries.map(({ id }) => id)])))
      return;
    tools.replaceChildren(
      entries.length > 0 ? action('Replay all', isReadOnly, () => replayAll(topic)) : '',
    );
    const paging = h(
      'footer',
      {},
      cursor !== undefined && button('Oldest', () => turnTo(undefined)),
      next !== null && button('Later ones', () => turnTo(next)),
    );
    list.replaceChildren(
      ...entries.map((entry) => row(topic, entry)),
      entries.length === 0 ? empty('Nothing is waiting here.') : '',
      paging,
    );
  }
  return { element: page(heading('Dead letters', tools), tabs, list), refresh };
}
