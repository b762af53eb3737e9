import type { TopicBody, TopicSummaryBody } from '../ingress/admin/topics.js';
import { type AdminOptions, adminJson, setting } from './admin.js';
import { report } from './output.js';
import { type Columns, details, table } from './table.js';
import { counted, formatDuration, formatSize } from './units.js';

interface DefineOptions extends AdminOptions {
  readonly partitions?: number;
  readonly retention?: number | 'unlimited' | 'default';
  readonly retentionSize?: number | 'unlimited';
  readonly framing?: { readonly value: unknown };
  readonly dedupe?: number | false;
}

const TOPIC_COLUMNS: Columns<TopicSummaryBody> = {
  TOPIC: ({ name }) => name,
  PARTITIONS: ({ partitions }) => partitions,
  RETENTION: retentionOf,
  'RETENTION SIZE': ({ retentionBytes }) => formatSize(retentionBytes),
  CREATED: ({ createdAt }) => createdAt,
};

const LOG_COLUMNS: Columns<TopicBody['logs'][number]> = {
  PARTITION: ({ partition }) => partition,
  'FIRST OFFSET': ({ firstOffset }) => firstOffset,
  'END OFFSET': ({ endOffset }) => endOffset,
  SIZE: ({ bytes }) => formatSize(bytes),
};

export async function list(options: AdminOptions): Promise<void> {
  const topics = await adminJson<TopicSummaryBody[]>(options, '/admin/topics');
  await report(options, topics, topics.length > 0 ? table(TOPIC_COLUMNS, topics) : ['no topics']);
}

export async function show(name: string, options: AdminOptions): Promise<void> {
  const topic = await adminJson<TopicBody>(options, pathOf(name));
  await report(options, topic, [...describe(topic), '', ...table(LOG_COLUMNS, topic.logs)]);
}

export async function define(name: string, options: DefineOptions): Promise<void> {
  const { partitions, retention, retentionSize, framing, dedupe } = options;
  const body = {
    partitions,
    retentionMs: retention === 'unlimited' ? null : retention,
    retentionBytes: retentionSize === 'unlimited' ? null : retentionSize,
    framing: framing?.value,
    dedupe: setting(dedupe, (windowMs) => ({ windowMs })),
  };
  const topic = await adminJson<TopicBody>(options, pathOf(name), { method: 'PUT', body });
  await report(options, topic, describe(topic));
}

export async function remove(name: string, options: AdminOptions): Promise<void> {
  const answer = await adminJson(options, pathOf(name), { method: 'DELETE' });
  await report(options, answer, [`deleted topic ${name}`]);
}

function pathOf(name: string): string {
  return `/admin/topics/${encodeURIComponent(name)}`;
}

function retentionOf({ retentionMs, retentionIsDefault }: TopicSummaryBody): string {
  return formatDuration(retentionMs) + (retentionIsDefault ? ', or until settled' : '');
}

function scheduledOf({ scheduled: { events, schedules, nextAt } }: TopicBody): string | null {
  if (nextAt === null) return null;
  return `${counted(events, 'delayed event')} and ${counted(schedules, 'schedule')}, the next at ${nextAt}`;
}

function describe(topic: TopicBody): string[] {
  return details({
    Topic: topic.name,
    Partitions: topic.partitions,
    Retention: retentionOf(topic),
    'Retention size': formatSize(topic.retentionBytes),
    ...(topic.framing && { Framing: JSON.stringify(topic.framing) }),
    ...(topic.dedupe && { Dedupe: formatDuration(topic.dedupe.windowMs) }),
    Events: topic.events,
    Scheduled: scheduledOf(topic),
    Size: formatSize(topic.bytes),
    Created: topic.createdAt,
  });
}
