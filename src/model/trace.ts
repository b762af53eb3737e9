import type { Clock } from '../lib/clock.js';

/** W3C trace context: a `traceparent` and then, after a space, the `tracestate` if there is one. */
export type Trace = string;

const TRACEPARENT =
  /^(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(?:$|-)/;
const TRACEPARENT_LENGTH = 55;
/** The standard asks that this much be passed on. It must also be fit for a header. */
const TRACESTATE = /^[ -~]{1,512}$/;

/** Null unless the `traceparent` is valid. A later version is read as the one that we know. */
export function traceOf(traceparent: unknown, tracestate?: unknown): Trace | null {
  if (typeof traceparent !== 'string' || !TRACEPARENT.test(traceparent)) return null;
  if (traceparent.startsWith('00') && traceparent.length > TRACEPARENT_LENGTH) return null;
  const parent = `00${traceparent.slice(2, TRACEPARENT_LENGTH)}`;
  return typeof tracestate === 'string' && TRACESTATE.test(tracestate)
    ? `${parent} ${tracestate}`
    : parent;
}

/** As HTTP headers, or as fields of a delivery. */
export function traceFields(trace: Trace | null): { traceparent?: string; tracestate?: string } {
  if (trace === null) return {};
  const traceparent = trace.slice(0, TRACEPARENT_LENGTH);
  const tracestate = trace.slice(TRACEPARENT_LENGTH + 1);
  return tracestate === '' ? { traceparent } : { traceparent, tracestate };
}

export const traceIdOf = (trace: Trace): string => trace.slice(3, 35);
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

export interface OpenSpan {
  /** The context for what follows from it. */
  readonly trace: Trace;
  end(details: Pick<Span, 'name' | 'kind' | 'attributes'> & { error?: string }): void;
}

/** Makes spans. It follows a parent's decision to sample, and otherwise samples so many. */
export class Tracer {
  readonly #clock: Clock;
  readonly #sampleRatio: number;
  readonly #emit: (span: Span) => void;

  constructor(clock: Clock, sampleRatio: number, emit: (span: Span) => void) {
    this.#clock = clock;
    this.#sampleRatio = sampleRatio;
    this.#emit = emit;
  }

  begin(parent: Trace | null): OpenSpan | undefined {
    const clock = this.#clock;
    if (parent === null ? clock.random() >= this.#sampleRatio : !isSampled(parent))
      return undefined;
    const traceId = parent === null ? clock.randomId() + clock.randomId() : traceIdOf(parent);
    const spanId = clock.randomId();
    const place = {
      traceId,
      spanId,
      parentSpanId: parent && spanIdOf(parent),
      startMs: clock.now(),
    };
    return {
      trace: `00-${traceId}-${spanId}-${parent?.slice(53) ?? '01'}`,
      end: ({ error, ...details }) =>
        this.#emit({ ...place, ...details, endMs: clock.now(), error: error ?? null }),
    };
  }
}
