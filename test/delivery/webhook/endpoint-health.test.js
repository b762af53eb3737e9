import t from 'tap';
import { EndpointHealth } from '../../../dist/src/delivery/webhook/endpoint-health.js';
import { classify } from '../../../dist/src/security/webhook-post.js';

function endpoint() {
  const health = new EndpointHealth();
  const answer = (
    eventId,
    status,
    { isProbe = health.outage !== null, nowMs = 0, retryAfterMs } = {},
  ) => {
    const outcome = classify({ kind: 'answered', status, retryAfterMs });
    return health.record(
      { eventId, isProbe },
      outcome,
      { backoffMs: 100, maxBackoffMs: 300 },
      nowMs,
    ).kind;
  };
  return { health, answer };
}

t.test('probes back off, and only a probe can end an outage', (t) => {
  const { health, answer } = endpoint();
  const waits = [0, 1000, 2000, 3000].map((nowMs) => {
    answer('a', 503, { nowMs });
    return health.probeAtMs - nowMs;
  });
  t.strictSame(waits, [100, 200, 300, 300]);
  t.strictSame([health.limit(10, 3299), health.limit(10, 3300)], [0, 1]);
  answer('slow', 200, { isProbe: false, nowMs: 5000 });
  t.equal(health.limit(10, 5000), 1);
  answer('a', 200);
  t.equal(health.limit(10, 5000), 10);
  t.end();
});

t.test('a success from before an outage does not put the blame on an event', (t) => {
  const { answer } = endpoint();
  answer('a', 503);
  answer('b', 200, { isProbe: false });
  t.equal(answer('a', 503), 'down');
  t.end();
});

t.test('an event is to blame only while the others get through', (t) => {
  const { answer } = endpoint();
  answer('a', 503);
  answer('b', 200);
  t.equal(answer('a', 503), 'failed');
  answer('c', 503);
  t.equal(answer('a', 503), 'down');
  t.end();
});

t.test('Retry-After counts for an hour at most', (t) => {
  const { health, answer } = endpoint();
  answer('a', 429, { retryAfterMs: 1e12 });
  t.equal(health.probeAtMs, 3_600_000);
  t.end();
});
