// The entry point of each worker thread.
import assert from 'node:assert/strict';
import { parentPort, workerData } from 'node:worker_threads';
import { hostShards } from '../actors/runtime/worker-host.js';
import { topicKinds } from '../actors/topics/kinds.js';
import { systemClock } from '../model/clock.js';
import { portLink } from '../transport/port-link.js';
import type { WorkerData } from './threads.js';

assert(parentPort, 'this file runs as a worker thread');
const { boot, askTimeoutMs, topics } = workerData as WorkerData;

hostShards({
  link: portLink(parentPort),
  clock: systemClock,
  boot,
  askTimeoutMs,
  createKinds: (surroundings) => topicKinds(surroundings, topics),
});
