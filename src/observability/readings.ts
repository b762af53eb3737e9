import { groupBy, sum } from '../lib/collections.js';
import type { Subscription } from '../model/subscription.js';
import type { Topic } from '../model/topic.js';
import { type MetricReading, OTHER, SERIES_MAX } from './meter.js';

// The metrics that are looked up at a scrape rather than counted.

/** Not prom-client's defaults: their monitors cost an idle server CPU, and cannot be stopped. */
const NODE_METRICS = {
  actormesh_mailbox_depth: "Messages and local publishes in this node's mailbox",
  actormesh_disk_free_bytes: "Room on the data folder's disk",
  actormesh_open_requests: 'Streams, tails, polls and requests that are open',
  actormesh_pending_publish_bytes: 'Memory for unstored publishes and other large requests',
  actormesh_nodes: 'Live nodes, as this one sees them',
  actormesh_shards: 'Shards that this node owns',
  process_cpu_seconds_total: 'CPU time of all threads',
  process_resident_memory_bytes: 'Resident memory, mapped data included',
  process_start_time_seconds: 'When the process started',
};
type NodeMetric = keyof typeof NODE_METRICS;

export function processValues() {
  const { user, system } = process.cpuUsage();
  return {
    process_cpu_seconds_total: (user + system) / 1e6,
    process_resident_memory_bytes: process.memoryUsage.rss(),
    process_start_time_seconds: Math.round(performance.timeOrigin / 1000),
  };
}

export function nodeReadings(values: Record<NodeMetric, number>): MetricReading[] {
  return Object.entries(NODE_METRICS).map(([name, help]) => ({
    name,
    help,
    samples: values[name as NodeMetric],
  }));
}

interface MeasuredBacklog {
  readonly subscription: Subscription;
  readonly backlog: number;
  readonly inFlight: number;
  readonly waitingForLimit: number;
  readonly retainedBytes: number;
  readonly blockedKeys: number;
  readonly oldestUnackedAgeMs: number | null;
}

/**
 * Past the limit on series, the subscriptions that are furthest behind keep theirs. Undefined
 * backlogs could not be measured.
 */
export function backlogReadings(backlogs: readonly MeasuredBacklog[] | undefined): MetricReading[] {
  const sorted = (backlogs ?? []).toSorted((a, b) => b.backlog - a.backlog);
  const series = sorted.slice(0, SERIES_MAX).map((measured) => {
    const { tenant, topic, name, id } = measured.subscription;
    return { labels: { tenant, topic, name, subscription: id }, group: [measured] };
  });
  if (sorted.length > SERIES_MAX) {
    const labels = { tenant: OTHER, topic: OTHER, name: OTHER, subscription: OTHER };
    series.push({ labels, group: sorted.slice(SERIES_MAX) });
  }
  const reading = (
    name: string,
    help: string,
    valueOf: (group: MeasuredBacklog[]) => number,
  ): MetricReading => ({
    name: `actormesh_subscription_${name}`,
    help,
    samples: series.map(({ labels, group }) => [labels, valueOf(group)]),
  });
  return [
    {
      name: 'actormesh_backlogs_measured',
      help: 'Whether this scrape could reach every partition',
      samples: backlogs ? 1 : 0,
    },
    reading('backlog', 'Events that are unread or unsettled', (group) =>
      sum(group, ({ backlog }) => backlog),
    ),
    reading('in_flight', 'Deliveries that are open', (group) =>
      sum(group, ({ inFlight }) => inFlight),
    ),
    reading('waiting_for_limit', 'Events that a rate or concurrency limit holds back', (group) =>
      sum(group, ({ waitingForLimit }) => waitingForLimit),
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

interface MeasuredSchedules {
  readonly topic: Topic;
  readonly events: number;
  readonly schedules: number;
}

/** Past the limit on series, the topics that have most keep theirs. */
export function scheduledReadings(measured: readonly MeasuredSchedules[] = []): MetricReading[] {
  const groups = [...groupBy(measured, ({ topic }) => topic.incarnation).values()];
  const totalOf = (group: MeasuredSchedules[]) => sum(group, (own) => own.events + own.schedules);
  groups.sort((a, b) => totalOf(b) - totalOf(a));
  const series = groups.slice(0, SERIES_MAX).map((group) => {
    const { tenant, name } = (group[0] as MeasuredSchedules).topic;
    return { labels: { tenant, topic: name }, group };
  });
  if (groups.length > SERIES_MAX)
    series.push({
      labels: { tenant: OTHER, topic: OTHER },
      group: groups.slice(SERIES_MAX).flat(),
    });
  const samplesOf = (field: 'events' | 'schedules') =>
    series.map(({ labels, group }) => [labels, sum(group, (own) => own[field])] as const);
  return [
    {
      name: 'actormesh_scheduled_events',
      help: 'Delayed events that wait for their time',
      samples: samplesOf('events'),
    },
    {
      name: 'actormesh_schedules',
      help: 'Schedules that are still to fire',
      samples: samplesOf('schedules'),
    },
  ];
}
