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
