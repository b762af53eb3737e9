import { MessageChannel, type Worker } from 'node:worker_threads';
import { type SpawnWorker, workerLost, type WorkerPlace } from '../actors/threads/worker-slot.js';
import { type Ports, reservePorts } from '../ingress/ports.js';
import { Condition, deferred, fulfilledWithin, ignore } from '../lib/async.js';
import { systemClock as clock } from '../lib/clock.js';
import { messageOf } from '../lib/errors.js';
import { causeOf } from '../lib/logger.js';
import { hasCode, MeshError } from '../model/errors.js';
import type { WorkerGauges } from '../observability/node-metrics.js';
import { Peer } from '../transport/peer.js';
import { portLink } from '../transport/port-link.js';
import type { Deployment, Startup } from './deployment.js';
import { type GateExtensions, serveGateExtensions } from './gate-extensions.js';
import { followLogLevel, logLevelOf, relayLogLine } from './logging.js';
import type { ServerSecrets } from './secrets.js';
import type {
  ServingWorker,
  SharedService,
  Sibling,
  WorkerData,
  WorkerSettings,
} from './worker-protocol.js';

/** A scrape goes without a worker that is stuck. */
const REPORT_TIMEOUT_MS = 2000;

interface WorkersOptions
  extends Pick<Startup, 'logger' | 'onStop' | 'startThread'>, Pick<Deployment, 'journalForWorker'> {
  readonly settings: WorkerSettings;
  readonly secrets: ServerSecrets;
  readonly extensions: GateExtensions;
  readonly service: SharedService;
}

interface Thread {
  readonly place: WorkerPlace;
  readonly worker: Worker;
  readonly peer: Peer<ServingWorker>;
  /** It has been told to start. Until then it is told nothing else. */
  isStarted: boolean;
}

/** Starts a node's worker threads for its supervisor, and has them serve, reload and stop together. */
export class Workers {
  readonly #options: WorkersOptions;
  readonly #threads = new Set<Thread>();
  /** By index: resolves once all the workers that were lost there have ended. */
  readonly #endings = new Map<number, Promise<unknown>>();
  readonly #changed = new Condition(clock);
  readonly #failure = deferred<Error>();
  #secrets: ServerSecrets;
  /** Set while the node serves. */
  #ports: Ports | undefined;
  #isStopping = false;

  constructor(options: WorkersOptions) {
    this.#options = options;
    this.#secrets = options.secrets;
    options.onStop(() => Promise.all(this.#endings.values()));
    options.onStop(
      followLogLevel(options.logger, (level) => {
        for (const { peer } of this.#threads) peer.tell('setLogLevel', level);
      }),
    );
  }

  /** Resolves if one of the first workers cannot start, as for a mistake in the settings. */
  get failed(): Promise<Error> {
    return this.#failure.promise;
  }

  readonly spawn: SpawnWorker = (place, onExit) => {
    const { settings, extensions, service, logger } = this.#options;
    const { port1: runtime, port2: runtimePort } = new MessageChannel();
    const { port1: server, port2: serverPort } = new MessageChannel();
    const journal = this.#options.journalForWorker?.();
    const journalMarks = journal?.marks;
    const worker = this.#options.startThread({
      workerData: {
        ...settings,
        ...place,
        logLevel: logLevelOf(logger),
        runtimePort,
        serverPort,
        journalMarks,
      } satisfies WorkerData,
      transferList: [runtimePort, serverPort],
      name: 'actormesh',
    });
    worker.on('message', (line: string) => relayLogLine(logger, line));
    worker.on('error', (error) => onExit(causeOf(error)));
    worker.on('exit', (code) => onExit(`it exited with code ${code}`));

    const peer = new Peer<ServingWorker>(portLink(server));
    const gate = serveGateExtensions(extensions, peer);
    const logBug = (error: unknown) => logger.error({ cause: causeOf(error) }, 'a request failed');
    peer.serve({ ...service, ...gate.service, ...journal?.service }, logBug);
    const thread = { place, worker, peer, isStarted: false };
    for (const other of this.#threads) introduce(thread, other);
    this.#threads.add(thread);

    this.#start(thread).catch((error: unknown) => {
      if (hasCode(error, 'WORKER_LOST')) return;
      if (place.generation > 0) onExit(messageOf(error));
      else this.#failure.resolve(error as Error);
    });
    const end = async () => {
      journal?.close();
      this.#threads.delete(thread);
      peer.failCalls(workerLost());
      await worker.terminate();
      peer.close(workerLost());
      gate.close(logBug);
    };
    const terminate = () => {
      const ending = Promise.all([this.#endings.get(place.index), end()]).then(ignore);
      this.#endings.set(place.index, ending);
      return ending;
    };
    return { link: portLink(runtime), terminate };
  };

  /** Resolves to the ports that were bound. */
  async listen(): Promise<Ports> {
    const { settings, onStop } = this.#options;
    const { runtime } = settings.settings;
    const reserved = settings.listeners > 1 ? await reservePorts(runtime.host, runtime) : undefined;
    if (reserved) onStop(reserved.release);
    onStop(() => this.#stopServing());
    const wanted = reserved?.ports ?? runtime;
    const asked = this.#peers();
    const bound = await Promise.all(asked.map((peer) => peer.call('listen', wanted)));
    const ports = bound.find((own) => own !== undefined);
    if (!ports) throw workerLost();
    this.#ports = ports;
    await this.#onEach((peer) => !asked.includes(peer) && peer.call('listen', ports));
    return ports;
  }

  /** All workers judge alike, so if the first refuses, nothing has changed. */
  async reload(secrets: ServerSecrets): Promise<void> {
    const first = await this.#reloadFirst(secrets);
    this.#secrets = secrets;
    await this.#onEach((peer) => peer !== first && peer.call('reload', secrets));
  }

  async report(): Promise<WorkerGauges[]> {
    const reports = this.#peers().map((peer) => peer.call('report'));
    const all = await fulfilledWithin(clock, REPORT_TIMEOUT_MS, reports);
    return all.filter((gauges) => gauges !== undefined);
  }

  /** A worker that is held up in a system call keeps its ports until it has ended. */
  async #start(thread: Thread): Promise<void> {
    await this.#endings.get(thread.place.index);
    if (!this.#threads.has(thread)) return;
    thread.isStarted = true;
    this.#changed.notify();
    await thread.peer.call('start', this.#secrets, this.#ports);
  }

  /** It waits for a successor if need be: the new settings may withdraw a credential. */
  async #reloadFirst(secrets: ServerSecrets): Promise<Peer<ServingWorker>> {
    const lost = new Set<Peer<ServingWorker>>();
    while (!this.#isStopping) {
      const first = this.#peers().find((peer) => !lost.has(peer));
      if (!first) await this.#changed.wait(Infinity);
      else if (await unlessLost(first.call('reload', secrets))) return first;
      else lost.add(first);
    }
    throw new MeshError('UNAVAILABLE', 'the server is stopping');
  }

  async #stopServing(): Promise<void> {
    this.#isStopping = true;
    this.#ports = undefined;
    this.#changed.notify();
    await this.#onEach((peer) => peer.call('stopServing'));
  }

  /** The successor of a worker that is lost meanwhile starts as this one should have become. */
  async #onEach(call: (peer: Peer<ServingWorker>) => unknown): Promise<void> {
    await Promise.all(this.#peers().map((peer) => unlessLost(call(peer))));
  }

  #peers(): Peer<ServingWorker>[] {
    return [...this.#threads].filter(({ isStarted }) => isStarted).map(({ peer }) => peer);
  }
}

/** Resolves to false if the worker was lost before it had answered. */
async function unlessLost(call: unknown): Promise<boolean> {
  try {
    await call;
    return true;
  } catch (error) {
    if (hasCode(error, 'WORKER_LOST')) return false;
    throw error;
  }
}

function introduce(one: Thread, other: Thread): void {
  const { port1, port2 } = new MessageChannel();
  one.worker.postMessage({ ...other.place, port: port1 } satisfies Sibling, [port1]);
  other.worker.postMessage({ ...one.place, port: port2 } satisfies Sibling, [port2]);
}
