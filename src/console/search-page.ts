import type { CloudEvent } from './api.js';
import { replay } from './dead-letters-page.js';
import { h } from './dom.js';
import { count, dateTime } from './format.js';
import type { PageContext, View } from './view.js';
import {
  action,
  badge,
  button,
  type Columns,
  empty,
  eventLine,
  heading,
  link,
  note,
  numeric,
  page,
  table,
  type Tone,
} from './widgets.js';

const MAY_BE_MORE =
  'There may be older ones. The command actormesh trace can narrow a search by topic and time.';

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
    `${found.replay ? 'replayed' : 'stored'} ${dateTime(storedAt)}`,
    `partition ${partition}, offset ${count(offset)}`,
    found.removed && 'since removed',
    event.partitionkey !== undefined && `key ${String(event.partitionkey)}`,
    traceparent && `trace ${traceparent.slice(3, 35)}`,
  ];
  const columns: Columns<DeliveryState> = {
    Subscription: ({ name }) => h('strong', {}, name),
    State: ({ state }) => badge(state, TONES[state] ?? 'quiet'),
    Detail: ({ detail }) => detail,
    'Attempts used': numeric(({ attempts }) => count(attempts)),
    '': {
      kind: 'actions',
      cell: ({ deadLetterId: id }) =>
        id !== null && action('Replay', context.isReadOnly, () => replay(context, topic, [id])),
    },
  };
  return h(
    'section',
    { class: 'card found' },
    h('header', {}, h('h2', {}, link('topics', topic)), note(facts.filter(Boolean).join(' · '))),
    eventLine(event),
    table(columns, subscriptions, (each) => each.subscriptionId, 'The topic has no subscription.'),
  );
}

/** A search reads the logs, so it runs when it is asked for and not every second. */
export function searchPage(outer: PageContext): View {
  const results = page();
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
      if (!complete) results.append(empty(MAY_BE_MORE));
      else if (events.length === 0)
        results.append(empty('No event that is still kept has this id or key.'));
    } catch (error) {
      results.replaceChildren(empty((error as Error).message));
    }
  }
  void search();
  const again = button('Search again', search);
  return { element: page(heading(`Where is ${context.subject}?`, again), results) };
}
