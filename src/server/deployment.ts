import type { Worker, WorkerOptions } from 'node:worker_threads';
import type { Logger } from 'pino';
import type { Membership } from '../actors/cluster/membership.js';
import type { WorkerJournal } from '../storage/lmdb/journal/journals.js';
import type { Storage } from '../storage/ports/index.js';
import type { Bus } from '../transport/bus.js';
import type { Settings } from './settings.js';

/** All that differs between an embedded mesh and a node of a cluster. */
export interface Deployment {
  readonly storage: Storage;
  /** Set if workers can commit to the storage through journals. */
  readonly journalForWorker?: () => WorkerJournal;
  readonly membership: Membership;
  readonly bus?: Bus;
  /** Set if nobody gave one. */
  readonly madeAdminToken?: string;
}

/** Starts a thread that calls `runWorker`. */
export type StartThread = (options: WorkerOptions) => Worker;

export interface Startup {
  readonly settings: Settings;
  readonly logger: Logger;
  readonly processId: string;
  readonly startThread: StartThread;
  /** Registers what to do when the server stops. It is done in the opposite order. */
  readonly onStop: (stop: () => unknown) => void;
  /** Stops the server, or its start, for a cause that is permanent. */
  readonly fail: (cause: Error) => void;
}
