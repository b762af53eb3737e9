import { MessageChannel, type MessagePort, Worker } from 'node:worker_threads';
import type { SpawnWorker } from '../actors/threads/worker-slot.js';
import { SendStats } from '../delivery/budget/send-stats.js';
import { ignore } from '../lib/async.js';
import { causeOf } from '../lib/logger.js';
import type { Decode } from '../model/framing.js';
import type { BrokerCapabilities } from '../storage/ports/index.js';
import { Peer } from '../transport/peer.js';
import { portLink } from '../transport/port-link.js';
import type { ActorSettings } from './kinds.js';

export interface WorkerData {
  readonly processId: string;
  readonly askTimeoutMs: number;
  readonly idleActorsMax: number;
  readonly actors: ActorSettings;
  readonly broker: BrokerCapabilities | undefined;
  /** To a `DecodingService`, since a node has one pool for all its threads. */
  readonly decodingPort: MessagePort;
  /** For the `SendStats` of its webhooks. */
  readonly webhookStats: SharedArrayBuffer;
}

export interface DecodingService {
  readonly decode: Decode;
}

/** Adds to `webhookStats` for each worker that it starts. */
export function threadSpawner(
  settings: Omit<WorkerData, 'decodingPort' | 'webhookStats'>,
  decode: Decode,
  webhookStats: SendStats[],
): SpawnWorker {
  return (onExit) => {
    const { port1, port2: decodingPort } = new MessageChannel();
    new Peer(portLink(port1)).serve<DecodingService>({ decode }, ignore);
    const stats = new SendStats();
    webhookStats.push(stats);
    const worker = new Worker(new URL('./worker.js', import.meta.url), {
      workerData: { ...settings, decodingPort, webhookStats: stats.values.buffer },
      transferList: [decodingPort],
      name: 'actormesh',
    });
    worker.on('error', (error) => onExit(causeOf(error)));
    worker.on('exit', (code) => {
      stats.setBytes(0);
      onExit(`it exited with code ${code}`);
    });
    return { link: portLink(worker), terminate: () => worker.terminate() };
  };
}
