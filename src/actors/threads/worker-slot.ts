import { ignore } from '../../lib/async.js';
import type { Cancel, Clock } from '../../lib/clock.js';
import { causeOf, type Logger } from '../../lib/logger.js';
import { MeshError } from '../../model/errors.js';
import type { Meter } from '../../observability/meter.js';
import type { ActorStorage } from '../../storage/ports/index.js';
import { Peer, type PeerLink } from '../../transport/peer.js';
import { onCrash, WORKER_RESTARTS } from '../runtime/supervision.js';
import { serveStorage, type StorageService } from './remote-storage.js';
import type { NodeService, WorkerService } from './services.js';

/** Checks without a word from it that mark a worker as stuck. Counting them forgives a paused process. */
const MISSED_CHECKS_MAX = 5;
/** Loading the code takes longer than any turn may. */
const START_TIMEOUT_MS = 60_000;
/** How many actors are remembered as having had their worker replaced. */
const ESCALATIONS_MAX = 1000;

interface WorkerThread {
  readonly link: PeerLink;
  terminate(): Promise<unknown>;
}

/** Starts a worker that runs `hostShards`. It calls `onExit` if the worker ends, for any reason. */
export type SpawnWorker = (onExit: (cause: string) => void) => WorkerThread;

interface WorkerSlotOptions {
  readonly index: number;
  readonly spawn: SpawnWorker;
  readonly clock: Clock;
  readonly logger: Logger;
  readonly meter: Meter;
  readonly storage: ActorStorage;
  readonly stuckAfterMs: number;
  readonly service: Omit<NodeService, keyof StorageService | keyof Meter | 'escalate' | 'log'>;
  readonly liveProcessIds: () => readonly string[];
  /** The worker has become ready, or has been lost. */
  readonly onChange: () => void;
  /** Workers keep dying before they are ready, so no replacement will help. */
  readonly onEscalated: (error: MeshError) => void;
}

interface RunningWorker {
  readonly thread: WorkerThread;
  readonly peer: Peer<WorkerService>;
  readonly closeStorage: () => void;
  ready: boolean;
  missedChecks: number;
}

/** Supervises one of a node's worker threads, and replaces it when it dies or is stuck. */
export class WorkerSlot {
  readonly #options: WorkerSlotOptions;
  readonly #escalatedActors = new Set<string>();
  #running: RunningWorker | undefined;
  #cancelTimer: Cancel = ignore;
  #crashTimes: readonly number[] = [];
  #failedStarts = 0;
  #notice: unknown;

  constructor(options: WorkerSlotOptions) {
    this.#options = options;
  }

  /** Undefined while a worker is being replaced. */
  get worker(): Peer<WorkerService> | undefined {
    return this.#running?.ready ? this.#running.peer : undefined;
  }

  start(): void {
    const { spawn, storage, service, logger, meter } = this.#options;
    const thread = spawn((cause) => this.#replace(running, cause));
    const peer = new Peer<WorkerService>({
      send: (message) => thread.link.send(message),
      // A ping can wait behind much work. A worker that sends anything is getting through it.
      listen: (receive) =>
        thread.link.listen((message) => {
          running.missedChecks = 0;
          receive(message);
        }),
    });
    const served = serveStorage(storage, (...args) => peer.tell('metaChanged', ...args));
    const running = { thread, peer, closeStorage: served.close, ready: false, missedChecks: 0 };
    this.#running = running;
    peer.serve<NodeService>(
      {
        ...served.service,
        ...service,
        escalate: (actor) => this.#onActorEscalated(running, actor),
        log: (level, fields, message) => logger[level](fields, message),
        count: (name, labels, amount) => meter.count(name, labels as never, amount),
        time: (name, labels, ms) => meter.time(name, labels as never, ms),
        span: (span) => meter.span(span),
      },
      (error) => logger.error({ cause: causeOf(error) }, 'a call from a worker failed'),
    );
    if (this.#notice !== undefined) peer.tell('notice', this.#notice);
    this.#check(running);
  }

  /** Reaches this worker and, until there is another notice, each that replaces it. */
  notify(notice: unknown): void {
    this.#notice = notice;
    this.#running?.peer.tell('notice', notice);
  }

  /** Tells the worker at once that the live nodes have changed. */
  refresh(): void {
    this.#running?.peer.tell('ping', this.#options.liveProcessIds());
  }

  async stop(): Promise<void> {
    this.#cancelTimer();
    await this.#evict(new MeshError('UNAVAILABLE', 'the server is stopping'));
  }

  #check(running: RunningWorker): void {
    const { clock, stuckAfterMs, liveProcessIds, onChange } = this.#options;
    const intervalMs = stuckAfterMs / MISSED_CHECKS_MAX;
    const missedMax = running.ready ? MISSED_CHECKS_MAX : START_TIMEOUT_MS / intervalMs;
    if (running.missedChecks >= missedMax) return this.#replace(running, 'it is stuck');
    running.missedChecks += 1;
    this.#cancelTimer = clock.after(intervalMs, () => this.#check(running));
    // A ping fails only when the worker has been evicted.
    running.peer.call('ping', liveProcessIds()).then(() => {
      if (running.ready || running !== this.#running) return;
      running.ready = true;
      onChange();
    }, ignore);
  }

  /** An actor gets one new worker. After that it only backs off, so that the others keep running. */
  #onActorEscalated(running: RunningWorker, actor: string): void {
    if (this.#escalatedActors.has(actor) || this.#escalatedActors.size >= ESCALATIONS_MAX) return;
    this.#escalatedActors.add(actor);
    this.#replace(running, `its actor ${actor} keeps crashing`);
  }

  #replace(running: RunningWorker, cause: string): void {
    if (running !== this.#running) return;
    const { index, clock, logger, meter, onChange, onEscalated } = this.#options;
    this.#cancelTimer();
    void this.#evict(new MeshError('WORKER_LOST', 'a worker thread is being replaced; try again'));
    onChange();

    this.#failedStarts = running.ready ? 0 : this.#failedStarts + 1;
    if (this.#failedStarts > WORKER_RESTARTS.restartsMax) {
      return onEscalated(new MeshError('INTERNAL', `worker threads cannot start: ${cause}`));
    }
    const { crashTimes, restartAfterMs } = onCrash(WORKER_RESTARTS, this.#crashTimes, clock.now());
    this.#crashTimes = crashTimes;
    meter.count('worker_restarts', {});
    logger.error({ worker: index, cause, restartAfterMs }, 'replacing a worker thread');
    this.#cancelTimer = clock.after(restartAfterMs, () => this.start());
  }

  async #evict(reason: MeshError): Promise<void> {
    const running = this.#running;
    this.#running = undefined;
    running?.peer.close(reason);
    running?.closeStorage();
    await running?.thread.terminate();
  }
}
