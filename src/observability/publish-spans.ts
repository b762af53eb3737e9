import { groupBy } from '../lib/collections.js';
import type { MeshEvent } from '../model/event/index.js';
import type { Trace, Tracer } from '../model/trace.js';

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
    Array.from(groupBy(given, parentOf), ([parent, { length }]) => [
      parent,
      { span: tracer.begin(parent), length },
    ]),
  );
  return {
    events: given.map((event) => ({
      ...event,
      trace: spans.get(parentOf(event))?.span?.trace ?? parentOf(event),
    })),
    endSpans(error) {
      for (const { span, length } of spans.values()) {
        span?.end({ ...publishSpanOf(tenant, topic, length), error });
      }
    },
  };
}

export function publishSpanOf(tenant: string, topic: string, events?: number) {
  const attributes = {
    'messaging.system': 'actormesh',
    'messaging.operation.name': 'publish',
    'messaging.destination.name': topic,
    ...(events !== undefined && { 'messaging.batch.message_count': events }),
    'actormesh.tenant': tenant,
  };
  return { name: `publish ${topic}`, kind: 'producer', attributes } as const;
}
