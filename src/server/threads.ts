import { MessageChannel, type MessagePort, Worker } from 'node:worker_threads';
import type { SpawnWorker } from '../actors/threads/worker-slot.js';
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
}

export interface DecodingService {
  readonly decode: Decode;
}

export function threadSpawner(
  settings: Omit<WorkerData, 'decodingPort'>,
  decode: Decode,
): SpawnWorker {
  return (onExit) => {
    const { port1, port2: decodingPort } = new MessageChannel();
    new Peer(portLink(port1)).serve<DecodingService>({ decode }, ignore);
    const worker = new Worker(new URL('./worker.js', import.meta.url), {
      workerData: { ...settings, decodingPort },
      transferList: [decodingPort],
      name: 'actormesh',
    });
    worker.on('error', (error) => onExit(causeOf(error)));
    worker.on('exit', (code) => onExit(`it exited with code ${code}`));
    return { link: portLink(worker), terminate: () => worker.terminate() };
  };
}
