import { z } from 'zod';
import { sum } from '../../lib/collections.js';
import type { TopicReport } from '../../mesh/index.js';
import {
  DEDUPE_WINDOW_MS_MAX,
  DEFAULT_RETENTION_MS,
  PARTITIONS_MAX,
  type Topic,
} from '../../model/topic.js';
import { adminSchema, contextOf, type Routes } from '../routing.js';
import { status } from '../schemas.js';
import { framing } from './framing.js';

const settings = z.strictObject({
  partitions: z.int().min(1).max(PARTITIONS_MAX),
  retentionMs: z
    .union([z.int().min(1), z.literal('default')], {
      error: 'must be a whole number above 0, "default" or null',
    })
    .nullable()
    .meta({ description: 'A number is a hard limit, which also removes unsettled events' }),
  retentionBytes: z.int().min(1).nullable().meta({ description: 'For each partition' }),
  framing: framing.nullable(),
  dedupe: z
    .strictObject({ windowMs: z.int().min(1).max(DEDUPE_WINDOW_MS_MAX) })
    .nullable()
    .meta({ description: 'For so long, one event is stored for each source, id and key' }),
});
const summary = z.object({
  name: z.string(),
  ...settings.shape,
  retentionMs: z.int().nullable(),
  retentionIsDefault: z.boolean().meta({ description: 'Then age removes only settled events' }),
  framing: z.looseObject({ mode: z.string() }).nullable(),
  broker: z.object({ topic: z.string(), attached: z.boolean() }).optional(),
  createdAt: z.string(),
});
const report = summary.extend({
  events: z.int(),
  bytes: z.int(),
  scheduled: z
    .object({ events: z.int(), schedules: z.int(), nextAt: z.string().nullable() })
    .meta({ description: 'Delayed events that wait, and schedules that are still to fire' }),
  logs: z.array(
    z.object({ partition: z.int(), firstOffset: z.int(), endOffset: z.int(), bytes: z.int() }),
  ),
});
const params = z.object({ name: z.string().meta({ description: 'Percent-encoded, so / is %2F' }) });

function toSummary(topic: Topic) {
  const { name, partitions, retentionMs, retentionBytes, framing, inBroker, createdAtMs } = topic;
  return {
    name,
    partitions,
    retentionMs: retentionMs === 'default' ? DEFAULT_RETENTION_MS : retentionMs,
    retentionIsDefault: retentionMs === 'default',
    retentionBytes,
    framing: framing ?? null,
    dedupe: topic.dedupe ?? null,
    broker: inBroker && { topic: inBroker.name, attached: inBroker.isAttached },
    createdAt: new Date(createdAtMs).toISOString(),
  };
}

function toReport({ topic, partitions, scheduled: { nextAtMs, ...counts } }: TopicReport) {
  return {
    ...toSummary(topic),
    events: sum(partitions, ({ firstOffset, endOffset }) => endOffset - firstOffset),
    bytes: sum(partitions, ({ bytes }) => bytes),
    scheduled: { ...counts, nextAt: nextAtMs === null ? null : new Date(nextAtMs).toISOString() },
    logs: partitions.map(({ firstOffset, endOffset, bytes }, partition) => ({
      partition,
      firstOffset,
      endOffset,
      bytes,
    })),
  };
}

export type TopicSummaryBody = z.infer<typeof summary>;
export type TopicBody = z.infer<typeof report>;

export const topicRoutes: Routes = (app, mesh) => {
  app.get(
    '/admin/topics',
    adminSchema('List the topics', { response: { 200: z.array(summary) } }),
    async (request) => (await mesh.topics.list(contextOf(request))).map(toSummary),
  );

  app.get(
    '/admin/topics/:name',
    adminSchema('Describe a topic', { params, response: { 200: report } }),
    async (request) =>
      toReport(await mesh.topics.describe(contextOf(request), request.params.name)),
  );

  app.put(
    '/admin/topics/:name',
    adminSchema('Create a topic, or merge settings into it', {
      params,
      body: settings.partial(),
      response: { 200: report },
    }),
    async (request) =>
      toReport(await mesh.topics.define(contextOf(request), request.params.name, request.body)),
  );

  app.delete(
    '/admin/topics/:name',
    adminSchema('Delete a topic and its events', { params, response: { 200: status('deleted') } }),
    async (request) => {
      await mesh.topics.remove(contextOf(request), request.params.name);
      return { status: 'deleted' } as const;
    },
  );
};
