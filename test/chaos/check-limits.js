import { groupBy } from '../../dist/src/lib/collections.js';

/** A busy bucket may make up for this much of its requests' lateness. */
const CATCH_UP_MS = 20;
/** The nodes' clocks show whole milliseconds. */
const ROUNDING_MS = 1;

/** The value by which a limit counts an event. */
export const valueOf = ({ by }, text) => (by ? (JSON.parse(text)[by] ?? '') : '');

/**
 * Yields `[promise, detail]` if too many deliveries were open at once. Each span has the `id` and
 * `value` of one that was certainly open from `fromMs` until `untilMs`.
 */
export function* checkConcurrency({ max }, spans) {
  const real = spans.filter(({ fromMs, untilMs }) => fromMs < untilMs);
  for (const [value, own] of groupBy(real, (span) => span.value)) {
    let open = [];
    for (const span of own.sort((a, b) => a.fromMs - b.fromMs)) {
      open = [...open.filter(({ untilMs }) => untilMs > span.fromMs), span];
      if (open.length <= max) continue;
      const ids = open.map(({ id }) => id).join(', ');
      yield ['concurrency limit', `${ids} were open for "${value}" at ${span.fromMs}`];
    }
  }
}

/**
 * Yields `[promise, detail]` if deliveries took more tokens than a bucket can have had. Each span has
 * the `id` and `value` of one that took its token between `fromMs` and `untilMs`. At each of
 * `jumps`, the limiter's clock may have gone ahead `byMs`, which at most fills its buckets.
 */
export function* checkRate({ perSecond, burst = 1 }, spans, jumps = []) {
  const tokensIn = (ms) => (ms * perSecond) / 1000;
  const allowed = (fromMs, untilMs) =>
    jumps
      .filter(({ atMs }) => fromMs <= atMs && atMs <= untilMs)
      .reduce(
        (tokens, { byMs }) => tokens + Math.min(burst, tokensIn(byMs)),
        burst + tokensIn(untilMs - fromMs + CATCH_UP_MS + ROUNDING_MS),
      );
  for (const [value, own] of groupBy(spans, (span) => span.value)) {
    own.sort((a, b) => a.untilMs - b.untilMs);
    for (const first of own) {
      let count = 0;
      const last = own.find((span) => {
        return span.fromMs >= first.fromMs && ++count > allowed(first.fromMs, span.untilMs);
      });
      if (!last) continue;
      const ms = Math.ceil(last.untilMs - first.fromMs);
      yield [
        'rate limit',
        `${count} for "${value}" within ${ms} ms, from ${first.id} to ${last.id}`,
      ];
      break;
    }
  }
}
