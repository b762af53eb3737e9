import { setTimeout as sleep } from 'node:timers/promises';

/** Resolves to the first truthy result of `probe`. The time-out only turns a hang into a failure. */
export async function eventually(probe, what = probe.toString(), timeoutMs = 30_000) {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    const result = await probe();
    if (result) return result;
    if (performance.now() > deadline) throw new Error(`gave up waiting for: ${what}`);
    await sleep(10);
  }
}
