import os from 'node:os';
import t from 'tap';
import { clientClock } from '../../dist/src/client/clock.js';

const HOUR_MS = 3_600_000;

t.test("a client's deadlines count the machine's sleep, but not the time being set", async (t) => {
  const [{ now }, { uptime }] = [Date, os];
  t.teardown(() => void ([Date.now, os.uptime] = [now, uptime]));
  const startMs = clientClock.now();
  const hoursPassed = () => Math.round((clientClock.now() - startMs) / HOUR_MS);
  Date.now = () => now() - HOUR_MS;
  t.equal(hoursPassed(), 0);
  Date.now = () => now() + HOUR_MS;
  t.equal(hoursPassed(), 0);
  Date.now = () => now() + 3 * HOUR_MS;
  os.uptime = () => uptime() + (2 * HOUR_MS) / 1000;
  t.equal(hoursPassed(), 2);
});
