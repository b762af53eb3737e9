import { groupBy, sum } from '../lib/collections.js';
import type { Subscription } from '../model/subscription.js';
import { OTHER, type Reading, SERIES_MAX } from './metrics.js';

// The metrics that are looked up at a scrape rather than counted.

const EVENTMESH_NAMES = {
  publishCount: 'publish_count',
  publishFailed: 'publish_failed_count',
  rateLimited: 'rate_limited_count',
  eventsDispatched: 'dispatched_count',
  ackCount: 'ack_count',
  redeliveries: 'redeliveries_count',
  dlqCount: 'dlq_count',
  pendingDeliveries: 'pending_deliveries',
} as const;

export interface SubscriptionFigures {
  readonly subscription: Subscription;
  readonly backlog: number;
  readonly inFlight: number;
  readonly retainedBytes: number;
  readonly blockedKeys: number;
  readonly oldestUnackedAgeMs: number | null;
}

/** Past the limit on series, the subscriptions that are furthest behind keep theirs. */
export function backlogReadings(backlogs: readonly SubscriptionFigures[]): Reading[] {
  const labelled = backlogs
    .toSorted((a, b) => b.backlog - a.backlog)
    .map((measured, rank) => {
      const { tenant, topic, name, id } = measured.subscription;
      const labels =
        rank < SERIES_MAX
          ? { tenant, topic, name, subscription: id }
          : { tenant: OTHER, topic: OTHER, name: OTHER, subscription: OTHER };
      return { labels, ...measured };
    });
  const series = [...groupBy(labelled, ({ labels }) => labels.subscription).values()];
  const reading = (
    name: string,
    help: string,
    valueOf: (group: SubscriptionFigures[]) => number,
  ): Reading => ({
    name: `actormesh_subscription_${name}`,
    help,
    samples: series.map((group) => [group[0]?.labels ?? {}, valueOf(group)]),
  });
  return [
    reading('backlog', 'Events that are unread or unsettled', (group) =>
      sum(group, ({ backlog }) => backlog),
    ),
    reading('in_flight', 'Deliveries that are open', (group) =>
      sum(group, ({ inFlight }) => inFlight),
    ),
    reading('retained_bytes', 'About how much of the logs it has yet to settle', (group) =>
      sum(group, ({ retainedBytes }) => retainedBytes),
    ),
    reading('blocked_keys', 'Keys that wait for an operator', (group) =>
      sum(group, ({ blockedKeys }) => blockedKeys),
    ),
    reading('paused', 'Whether it is paused, so that its events wait', (group) =>
      sum(group, ({ subscription }) => (subscription.pausedFor === null ? 0 : 1)),
    ),
    reading('oldest_unacked_age_seconds', 'Age of the oldest event in the backlog', (group) =>
      group.reduce(
        (max, { oldestUnackedAgeMs }) => Math.max(max, (oldestUnackedAgeMs ?? 0) / 1000),
        0,
      ),
    ),
  ];
}

interface EventMeshCounts extends Record<keyof typeof EVENTMESH_NAMES, number> {
  readonly a2a: Record<string, number>;
  readonly a2a_tasks_active: number;
}

export function eventMeshReadings(counts: EventMeshCounts): Reading[] {
  const reading = (name: string, field: string, samples: number, isCounter: boolean) => ({
    name: `eventmesh_${name}`,
    help: `EventMesh's ${field}`,
    isCounter,
    samples,
  });
  return [
    ...Object.entries(EVENTMESH_NAMES).map(([field, name]) =>
      reading(name, field, counts[field as keyof typeof EVENTMESH_NAMES], name.endsWith('_count')),
    ),
    ...Object.entries(counts.a2a).map(([name, count]) => reading(name, name, count, true)),
    reading('a2a_tasks_active', 'a2a_tasks_active', counts.a2a_tasks_active, false),
  ];
}

/** Not prom-client's defaults: their monitors cost an idle server CPU, and cannot be stopped. */
export function processReadings(): Reading[] {
  const { user, system } = process.cpuUsage();
  return [
    {
      name: 'process_cpu_seconds_total',
      help: 'CPU time of all threads',
      isCounter: true,
      samples: (user + system) / 1e6,
    },
    {
      name: 'process_resident_memory_bytes',
      help: 'Resident memory, mapped data included',
      samples: process.memoryUsage.rss(),
    },
    {
      name: 'process_start_time_seconds',
      help: 'When the process started',
      samples: Math.round(performance.timeOrigin / 1000),
    },
    {
      name: 'actormesh_ingress_busy_seconds_total',
      help: 'Time in which the main thread was not waiting',
      isCounter: true,
      samples: performance.eventLoopUtilization().active / 1000,
    },
  ];
}
