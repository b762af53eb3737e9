// Preloaded into a server, with --expose-gc. Each thread prints its live heap and timers now and then.
import { createHook } from 'node:async_hooks';
import { writeSync } from 'node:fs';
import { threadId } from 'node:worker_threads';

// process.getActiveResourcesInfo() leaves out the timers that are unreferenced.
const timers = new Set();
createHook({
  init(id, type, trigger, resource) {
    if (type === 'Timeout') timers.add(resource);
  },
}).enable();

function forgetEnded() {
  for (const timer of timers) if (timer._destroyed) timers.delete(timer);
}

function report() {
  forgetEnded();
  globalThis.gc();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  const reading = { threadId, heapBytes: heapUsed + arrayBuffers, timers: timers.size };
  writeSync(1, `probe ${JSON.stringify(reading)}\n`);
}

setInterval(forgetEnded, 500).unref();
setInterval(report, Number(process.env.PROBE_INTERVAL_MS)).unref();
