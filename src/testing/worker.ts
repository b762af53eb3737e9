// The entry point of a test mesh's worker thread.
import { workerData } from 'node:worker_threads';
import { causeOf } from '../lib/logger.js';
import { runWorker } from '../server/run-worker.js';
import { Peer } from '../transport/peer.js';
import { portLink } from '../transport/port-link.js';
import type { TestWorkerData } from './protocol.js';
import { TestHost } from './test-host.js';
import { TestTime, Timers } from './time.js';

const { testPort, testTime } = workerData as TestWorkerData;
const time = new TestTime(testTime);
const timers = new Timers(time);

runWorker(timers.clock(), (options) => {
  const host = new TestHost(options, time, timers);
  new Peer(portLink(testPort)).serve(host.service, (error) =>
    options.logger.error({ cause: causeOf(error) }, 'a call from the test failed'),
  );
  return host;
});
