import t from 'tap';
import { forwardClock } from '../../dist/src/lib/clock.js';

t.test("a client's deadlines follow the wall clock ahead, but not back", async (t) => {
  const { now } = Date;
  t.teardown(() => (Date.now = now));
  const startMs = forwardClock.now();
  Date.now = () => now() - 3_600_000;
  t.ok(forwardClock.now() >= startMs);
  Date.now = () => now() + 3_600_000;
  t.ok(forwardClock.now() >= startMs + 3_599_000);
});
