import { Worker } from 'node:worker_threads';
import { settlesWithin } from '../../lib/async.js';
import { systemClock as clock } from '../../lib/clock.js';
import { messageOf } from '../../lib/errors.js';
import type { Environment } from '../../model/variables.js';
import {
  type FromThread,
  type ThreadReport,
  type ThreadData,
  TICK_MS,
  type ToThread,
} from './protocol.js';

/** How long a thread gets to finish its writes and store its offset. */
const STOP_GRACE_MS = 15_000;

export interface ThreadLimits {
  readonly heapMb: number;
  readonly stuckAfterMs: number;
}

/** A connector's thread, from its start to its exit, as its supervisor sees it. */
export type ConnectorThread = ReturnType<typeof startThread>;

export function startThread(
  workerData: ThreadData,
  env: Environment,
  { heapMb, stuckAfterMs }: ThreadLimits,
  onMessage: (message: ThreadReport) => void,
) {
  const options = { workerData, env, resourceLimits: { maxOldGenerationSizeMb: heapMb } };
  const worker = new Worker(new URL('./thread.js', import.meta.url), options);
  let cause: string | undefined;
  // Checks are counted, and not time, since a pause of the whole process is not the thread's fault.
  // They begin at its first message: many threads that start at once are slow, and not stuck.
  let silentChecks = -Infinity;
  const watchdog = setInterval(() => {
    if (++silentChecks * TICK_MS < stuckAfterMs) return;
    cause ??= `its thread was stuck for ${stuckAfterMs} ms`;
    void worker.terminate();
  }, TICK_MS);
  worker.on('message', (message: FromThread) => {
    silentChecks = 0;
    if (message.type === 'crashed') cause ??= message.message;
    else onMessage(message);
  });
  worker.on('error', (error) => (cause ??= messageOf(error)));
  /** Resolves to why it has ended. */
  const ended = new Promise<string>((resolve) => {
    worker.once('exit', (code) => {
      clearInterval(watchdog);
      resolve(cause ?? `its thread exited with code ${code}`);
    });
  });
  const post = (message: ToThread) => worker.postMessage(message);
  const stop = async () => {
    post({ type: 'stop' });
    if (!(await settlesWithin(clock, STOP_GRACE_MS, ended))) await worker.terminate();
  };
  return { ended, post, stop };
}
