import type { Clock } from '../lib/clock.js';
import { type Trace, traceIdOf } from '../model/trace.js';

const spanIdOf = (trace: Trace) => trace.slice(36, 52);
const isSampled = (trace: Trace) => parseInt(trace.slice(53, 55), 16) % 2 === 1;

/** A finished span. Plain data, so that any thread can hand one to the exporter. */
export interface Span {
  readonly name: string;
  readonly kind: 'producer' | 'consumer';
  readonly traceId: string;
  readonly spanId: string;
  readonly parentSpanId: string | null;
  readonly startMs: number;
  readonly endMs: number;
  readonly attributes: Readonly<Record<string, string | number>>;
  readonly error: string | null;
}

interface OpenSpan {
  /** The context for what follows from it. */
  readonly trace: Trace;
  end(details: Pick<Span, 'name' | 'kind' | 'attributes'> & { error?: string }): void;
}

export type Tracer = ReturnType<typeof createTracer>;

/** Makes spans. It follows a parent's decision to sample, and otherwise `sampleRatio`. */
export function createTracer(clock: Clock, sampleRatio: number, emit: (span: Span) => void) {
  function begin(parent: Trace | null): OpenSpan | undefined {
    if (parent === null ? clock.random() >= sampleRatio : !isSampled(parent)) return undefined;
    const traceId = parent === null ? clock.randomId() + clock.randomId() : traceIdOf(parent);
    const spanId = clock.randomId();
    const beganAtMs = clock.now();
    const start = {
      traceId,
      spanId,
      parentSpanId: parent && spanIdOf(parent),
      startMs: clock.wallMs(),
    };
    return {
      trace: `00-${traceId}-${spanId}-${parent?.slice(53) ?? '01'}`,
      end({ error, ...details }) {
        const endMs = start.startMs + clock.now() - beganAtMs;
        emit({ ...start, ...details, endMs, error: error ?? null });
      },
    };
  }
  return { begin };
}
