import { groupBy, sum } from '../lib/collections.js';
import type { Subscription } from '../model/subscription.js';
import { OTHER, type MetricReading, SERIES_MAX } from './metrics.js';

// The metrics that are looked up at a scrape rather than counted.

const NODE_GAUGES = {
  mailbox_depth: "Messages and local publishes in this node's mailbox",
  disk_free_bytes: "Room on the data folder's disk",
  open_requests: 'Streams, tails, polls and requests that are open',
  nodes: 'Live nodes, as this one sees them',
  shards: 'Shards that this node owns',
};
type NodeGauge = keyof typeof NODE_GAUGES;

export function nodeReadings(values: Record<NodeGauge, number>): MetricReading[] {
  return Object.entries(NODE_GAUGES).map(([name, help]) => ({
    name: `actormesh_${name}`,
    help,
    samples: values[name as NodeGauge],
  }));
}

interface MeasuredBacklog {
  readonly subscription: Subscription;
  readonly backlog: number;
  readonly inFlight: number;
  readonly retainedBytes: number;
  readonly blockedKeys: number;
  readonly oldestUnackedAgeMs: number | null;
}

/**
 * Past the limit on series, the subscriptions that are furthest behind keep theirs. Undefined
 * backlogs could not be measured.
 */
export function backlogReadings(backlogs: readonly MeasuredBacklog[] | undefined): MetricReading[] {
  const labelled = (backlogs ?? [])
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
    valueOf: (group: MeasuredBacklog[]) => number,
  ): MetricReading => ({
    name: `actormesh_subscription_${name}`,
    help,
    samples: series.map((group) => [group[0]?.labels ?? {}, valueOf(group)]),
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

/** Not prom-client's defaults: their monitors cost an idle server CPU, and cannot be stopped. */
export function processReadings(): MetricReading[] {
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
