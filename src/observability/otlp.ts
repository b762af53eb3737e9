import { type HrTime, SpanKind, SpanStatusCode, TraceFlags } from '@opentelemetry/api';
import { OTLPTraceExporter } from '@opentelemetry/exporter-trace-otlp-http';
import { resourceFromAttributes } from '@opentelemetry/resources';
import { BatchSpanProcessor, type SpanExporter } from '@opentelemetry/sdk-trace-base';
import { ignore } from '../lib/async.js';
import type { Logger } from '../lib/logger.js';
import type { Span } from './tracer.js';

/** Past this many waiting spans, new ones are dropped. */
const BATCHING = { maxQueueSize: 16_384, scheduledDelayMillis: 1000 };
const TIMEOUT_MS = 3000;
const KINDS = { producer: SpanKind.PRODUCER, consumer: SpanKind.CONSUMER };

interface OtlpOptions {
  /** The collector's base URL, or the whole one. */
  readonly endpoint: string;
  readonly serviceName: string;
  readonly version: string;
  readonly nodeId: string;
  readonly logger: Logger;
}

const hrTimeOf = (ms: number): HrTime => [Math.floor(ms / 1000), (ms % 1000) * 1e6];

/** It registers nothing globally, so a program that embeds the mesh keeps its own tracing. */
export function exportOverOtlp(options: OtlpOptions) {
  const { endpoint, serviceName, version, nodeId, logger } = options;
  const url = endpoint.replace(/\/*(?:\/v1\/traces)?$/, '/v1/traces');
  const exporter = new OTLPTraceExporter({ url, timeoutMillis: TIMEOUT_MS });
  const processor = new BatchSpanProcessor(reportingFailure(exporter, logger), BATCHING);
  const resource = resourceFromAttributes({
    'service.name': serviceName,
    'service.version': version,
    'service.instance.id': nodeId,
  });
  const instrumentationScope = { name: 'actormesh', version };

  function add(span: Span): void {
    const { name, kind, traceId, parentSpanId, startMs, endMs, attributes, error } = span;
    const contextOf = (spanId: string) => ({ traceId, spanId, traceFlags: TraceFlags.SAMPLED });
    processor.onEnd({
      name,
      kind: KINDS[kind],
      spanContext: () => contextOf(span.spanId),
      parentSpanContext: parentSpanId === null ? undefined : contextOf(parentSpanId),
      startTime: hrTimeOf(startMs),
      endTime: hrTimeOf(endMs),
      duration: hrTimeOf(Math.max(0, endMs - startMs)),
      status:
        error === null
          ? { code: SpanStatusCode.UNSET }
          : { code: SpanStatusCode.ERROR, message: error },
      attributes,
      resource,
      instrumentationScope,
      links: [],
      events: [],
      ended: true,
      droppedAttributesCount: 0,
      droppedEventsCount: 0,
      droppedLinksCount: 0,
    });
  }
  // A failure has been logged already.
  return { add, close: () => processor.shutdown().catch(ignore) };
}

/** The library would say nothing. This says so once for each outage. */
function reportingFailure(exporter: SpanExporter, logger: Logger): SpanExporter {
  let isFailing = false;
  return {
    export: (spans, done) =>
      exporter.export(spans, (result) => {
        if (result.error && !isFailing)
          logger.warn({ cause: result.error.message }, 'cannot export spans');
        isFailing = result.error !== undefined;
        done(result);
      }),
    shutdown: () => exporter.shutdown(),
  };
}
