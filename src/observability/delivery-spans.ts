import { groupBy } from '../lib/collections.js';
import type { Subscription } from '../model/subscription.js';
import type { Topic } from '../model/topic.js';
import type { Trace, Tracer } from '../model/trace.js';

/** Records a span for each trace among the deliveries, and makes it their consumer's parent. */
export function traceDeliveries<Delivery extends { trace: Trace | null; attempt: number }>(
  tracer: Tracer,
  {
    topic,
    partition,
    subscription,
  }: { topic: Topic; partition: number; subscription: Subscription },
  deliveries: readonly Delivery[],
): Delivery[] {
  const children = new Map<Trace | null, Trace>();
  for (const [trace, group] of groupBy(deliveries, (delivery) => delivery.trace)) {
    const span = trace === null ? undefined : tracer.begin(trace);
    if (!span) continue;
    children.set(trace, span.trace);
    span.end({
      name: `deliver ${topic.name}`,
      kind: 'consumer',
      attributes: {
        'messaging.system': 'actormesh',
        'messaging.operation.name': 'deliver',
        'messaging.destination.name': topic.name,
        'messaging.destination.partition.id': String(partition),
        'messaging.consumer.group.name': subscription.name,
        'messaging.batch.message_count': group.length,
        'actormesh.tenant': topic.tenant,
        'actormesh.attempt': group[0]?.attempt ?? 1,
      },
    });
  }
  return deliveries.map((delivery) => ({
    ...delivery,
    trace: children.get(delivery.trace) ?? delivery.trace,
  }));
}
