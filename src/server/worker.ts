// The entry point of each worker thread.
import assert from 'node:assert/strict';
import { parentPort, workerData } from 'node:worker_threads';
import { hostShards } from '../actors/threads/worker-host.js';
import { SendStats } from '../delivery/budget/send-stats.js';
import { ignore } from '../lib/async.js';
import { systemClock } from '../lib/clock.js';
import { Peer } from '../transport/peer.js';
import { portLink } from '../transport/port-link.js';
import { allKinds } from './kinds.js';
import type { DecodingService, WorkerData } from './threads.js';

assert(parentPort, 'this file runs as a worker thread');
const { processId, askTimeoutMs, idleActorsMax, actors, broker, decodingPort, webhookStats } =
  workerData as WorkerData;
const pool = new Peer<DecodingService>(portLink(decodingPort));
pool.serve({}, ignore);

hostShards({
  link: portLink(parentPort),
  clock: systemClock,
  processId,
  askTimeoutMs,
  idleActorsMax,
  broker,
  createKinds: (deps) =>
    allKinds(deps, actors, (job) => pool.call('decode', job), new SendStats(webhookStats)),
});
