import { chart, legend } from './chart.js';
import { fill, h } from './dom.js';
import { count, duration } from './format.js';
import { subscriptionTable } from './subscriptions-page.js';
import type { PageContext, View } from './view.js';
import { card, link, page, stat } from './widgets.js';

const SHOWN_SUBSCRIPTIONS = 6;
const RATES = ['published', 'acked'] as const;

export function overviewPage(context: PageContext): View {
  const element = page();
  function refresh(): void {
    const { points, latest } = context.overviews;
    const all = latest?.subscriptions ?? [];
    const total = (field: 'backlog' | 'inFlight' | 'blockedKeys') =>
      all.reduce((sum, each) => sum + each[field], 0);
    const oldestMs = all.reduce((max, each) => Math.max(max, each.oldestUnackedAgeMs ?? 0), 0);
    const rate = (field: (typeof RATES)[number]) => `${count(points.at(-1)?.[field] ?? 0)}/s`;
    const behind = all.toSorted((a, b) => b.backlog - a.backlog).slice(0, SHOWN_SUBSCRIPTIONS);
    const blockedKeys = total('blockedKeys');
    const stats = [
      stat('Published', rate('published')),
      stat('Acked', rate('acked')),
      stat('Backlog', count(total('backlog'))),
      stat('In flight', count(total('inFlight'))),
      stat('Oldest unacked', oldestMs > 0 ? duration(oldestMs) : 'none'),
      stat('Blocked keys', count(blockedKeys), blockedKeys > 0 ? 'bad' : undefined),
    ];
    const rates = card('Events a second', chart(points, RATES), legend(RATES));
    const toAll = link('subscriptions', '', 'All subscriptions');
    fill(
      element,
      h('div', { class: 'stats' }, ...stats),
      h('div', { class: 'pair' }, rates, card('Backlog', chart(points, ['backlog']))),
      card('Furthest behind', subscriptionTable(behind, context), toAll),
    );
  }
  return { element, refresh };
}
