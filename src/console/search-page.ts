import type { CloudEvent } from './api.js';
import { replay } from './dead-letters-page.js';
import { h } from './dom.js';
import { count, moment } from './format.js';
import { linkTo, type PageContext, type View } from './view.js';
import { action, badge, empty, eventLine, heading, table, type Tone } from './widgets.js';

const TONES: Record<string, Tone> = {
  acked: 'good',
  'in flight': 'busy',
  waiting: 'warn',
  blocked: 'bad',
  dead: 'bad',
  lost: 'bad',
};

interface DeliveryState {
  readonly subscriptionId: string;
  readonly name: string;
  readonly state: string;
  readonly attempts: number | null;
  readonly detail: string | null;
  readonly deadLetterId: string | null;
}

interface FoundEvent {
  readonly topic: string;
  readonly partition: number;
  readonly offset: number;
  readonly storedAt: string;
  readonly replay: boolean;
  readonly removed: boolean;
  readonly traceparent?: string;
  readonly event: CloudEvent;
  readonly subscriptions: readonly DeliveryState[];
}

function cardOf(found: FoundEvent, context: PageContext): HTMLElement {
  const { topic, partition, offset, storedAt, traceparent, event, subscriptions } = found;
  const facts = [
    `${found.replay ? 'replayed' : 'stored'} ${moment(storedAt)}`,
    `partition ${partition}, offset ${count(offset)}`,
    found.removed && 'since removed',
    event.partitionkey !== undefined && `key ${String(event.partitionkey)}`,
    traceparent && `trace ${traceparent.slice(3, 35)}`,
  ];
  const states = table<DeliveryState>(
    [
      { title: 'Subscription', cell: ({ name }) => h('strong', {}, name) },
      { title: 'State', cell: ({ state }) => badge(state, TONES[state] ?? 'quiet') },
      { title: 'Detail', cell: ({ detail }) => detail },
      {
        title: 'Attempts used',
        kind: 'number',
        cell: ({ attempts }) => (attempts === null ? '–' : count(attempts)),
      },
      {
        title: '',
        kind: 'actions',
        cell: ({ deadLetterId: id }) =>
          id !== null && action('Replay', context.isReadOnly, () => replay(context, topic, [id])),
      },
    ],
    subscriptions,
    ({ subscriptionId }) => subscriptionId,
  );
  return h(
    'section',
    { class: 'card found' },
    h(
      'header',
      {},
      h('h2', {}, h('a', { href: linkTo('topics', topic) }, topic)),
      h('span', { class: 'story' }, facts.filter(Boolean).join(' · ')),
    ),
    eventLine(event),
    subscriptions.length > 0 ? states : empty('The topic has no subscription.'),
  );
}

/** A search reads the logs, so it runs when it is asked for and not every second. */
export function searchPage(outer: PageContext): View {
  const results = h('div', { class: 'page' });
  const context: PageContext = {
    ...outer,
    act: (run) => outer.act(() => run().finally(() => void search())),
  };

  async function search(): Promise<void> {
    results.replaceChildren(empty('Searching…'));
    try {
      const { events, complete } = await context.api.get<{
        events: FoundEvent[];
        complete: boolean;
      }>('/admin/trace', { q: context.subject });
      results.replaceChildren(...events.map((found) => cardOf(found, context)));
      if (!complete)
        results.append(
          empty(
            'There may be older ones. The command actormesh trace can narrow a search by topic and time.',
          ),
        );
      else if (events.length === 0)
        results.append(empty('No event that is still kept has this id or key.'));
    } catch (error) {
      results.replaceChildren(empty((error as Error).message));
    }
  }
  void search();
  const again = h('button', { type: 'button', onclick: search }, 'Search again');
  return {
    element: h('div', { class: 'page' }, heading(`Where is ${context.subject}?`, again), results),
  };
}
