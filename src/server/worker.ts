// The entry point of each worker thread.
import { WorkerHost } from '../actors/threads/worker-host.js';
import { systemClock } from '../lib/clock.js';
import { runWorker } from './run-worker.js';

runWorker(systemClock, (options) => new WorkerHost(options));
