import { groupBy } from '../lib/collections.js';
import type { MeshEvent } from '../model/event/index.js';
import type { Subscription } from '../model/subscription.js';
import type { Topic } from '../model/topic.js';
import type { Trace } from '../model/trace.js';
import type { Span, Tracer } from './tracer.js';

const MESSAGE_COUNT = 'messaging.batch.message_count';
/** The events of further traces in one batch keep their own parents. */
const PUBLISH_SPANS_MAX = 1000;

/**
 * Gives each event the trace to store beside it: its own, or else the request's. With a tracer
 * there is a span for each of those, which then is the parent of the deliveries.
 */
export function tracePublish(
  tracer: Tracer | undefined,
  { tenant, trace: ofRequest }: { tenant: string; trace: Trace | null },
  topic: string,
  given: readonly MeshEvent[],
): { events: readonly MeshEvent[]; endSpans?: (error?: string) => void } {
  const parentOf = ({ trace }: MeshEvent) => trace ?? ofRequest;
  if (!tracer) {
    return {
      events:
        ofRequest === null ? given : given.map((event) => ({ ...event, trace: parentOf(event) })),
    };
  }
  const spans = new Map(
    [...groupBy(given, parentOf)]
      .slice(0, PUBLISH_SPANS_MAX)
      .map(([parent, { length }]) => [parent, { span: tracer.begin(parent), length }]),
  );
  return {
    events: given.map((event) => ({
      ...event,
      trace: spans.get(parentOf(event))?.span?.trace ?? parentOf(event),
    })),
    endSpans(error) {
      for (const { span, length } of spans.values()) {
        span?.end({
          ...messagingSpan('publish', tenant, topic, { [MESSAGE_COUNT]: length }),
          error,
        });
      }
    },
  };
}

/** Records a span for each trace among the deliveries, and makes it their consumer's parent. */
export function traceDeliveries<Delivery extends { trace: Trace | null; attempt: number }>(
  tracer: Tracer,
  source: { topic: Topic; partition: number; subscription: Subscription },
  deliveries: readonly Delivery[],
): Delivery[] {
  const { topic, partition, subscription } = source;
  const children = new Map<Trace | null, Trace>();
  for (const [trace, group] of groupBy(deliveries, (delivery) => delivery.trace)) {
    const span = trace === null ? undefined : tracer.begin(trace);
    if (!span) continue;
    children.set(trace, span.trace);
    span.end(
      messagingSpan('deliver', topic.tenant, topic.name, {
        'messaging.destination.partition.id': String(partition),
        'messaging.consumer.group.name': subscription.name,
        [MESSAGE_COUNT]: group.length,
        'actormesh.attempt': group[0]?.attempt ?? 1,
      }),
    );
  }
  return deliveries.map((delivery) => ({
    ...delivery,
    trace: children.get(delivery.trace) ?? delivery.trace,
  }));
}

export function messagingSpan(
  operation: 'publish' | 'deliver',
  tenant: string,
  topic: string,
  more: Span['attributes'] = {},
) {
  const attributes = {
    'messaging.system': 'actormesh',
    'messaging.operation.name': operation,
    'messaging.destination.name': topic,
    'actormesh.tenant': tenant,
    ...more,
  };
  const kind = operation === 'publish' ? 'producer' : 'consumer';
  return { name: `${operation} ${topic}`, kind, attributes } as const;
}
