import { groupBy } from '../../../dist/src/lib/collections.js';
import { checkConcurrency, checkRate, valueOf } from '../../chaos/check-limits.js';

/** Each lease has a permit of its own, and those that were used keep to the rate. */
export function* withinRate({ leases, permits, jumps, options: { rateLimit } }) {
  if (!rateLimit) return;
  const unused = groupBy(permits, ({ partition, value }) => `${partition} ${value}`);
  const spans = [];
  for (const { id, text, partition, startMs } of leases) {
    const value = valueOf(rateLimit, text);
    const own = unused.get(`${partition} ${value}`) ?? [];
    const place = own.findLastIndex(({ untilMs }) => untilMs <= startMs);
    if (place < 0) yield ['rate limit', `${id} was leased at ${startMs} without a permit`];
    else spans.push({ id, ...own.splice(place, 1)[0] });
  }
  yield* checkRate(rateLimit, spans, jumps);
}

/** `heldUntil` gives the first moment at which the mesh had a reason to end a lease. */
export function* withinConcurrency({ leases, options: { concurrencyLimit } }, heldUntil) {
  if (!concurrencyLimit) return;
  const spans = leases
    .filter(({ receipt }) => receipt)
    .map((lease) => ({
      id: lease.id,
      value: valueOf(concurrencyLimit, lease.text),
      fromMs: lease.startMs,
      untilMs: heldUntil(lease),
    }));
  yield* checkConcurrency(concurrencyLimit, spans);
}
