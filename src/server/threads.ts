import { Worker } from 'node:worker_threads';
import type { SpawnWorker } from '../actors/runtime/worker-slot.js';
import type { TopicsSettings } from '../actors/topics/setup.js';
import { causeOf } from '../model/logger.js';
import { portLink } from '../transport/port-link.js';

export interface WorkerData {
  readonly boot: string;
  readonly askTimeoutMs: number;
  readonly topics: TopicsSettings;
}

export function threadSpawner(workerData: WorkerData): SpawnWorker {
  return (onExit) => {
    const worker = new Worker(new URL('./worker.js', import.meta.url), {
      workerData,
      name: 'actormesh',
    });
    worker.on('error', (error) => onExit(causeOf(error)));
    worker.on('exit', (code) => onExit(`it exited with code ${code}`));
    return { link: portLink(worker), terminate: () => worker.terminate() };
  };
}
