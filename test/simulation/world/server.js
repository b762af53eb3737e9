import { HeartbeatMembership } from '../../../dist/src/actors/cluster/heartbeats.js';
import { ActorNode } from '../../../dist/src/actors/node.js';
import { overrideSizes } from '../../../dist/src/actors/runtime/sorted-store/settings.js';
import { DEFAULT_TASK_SETTINGS } from '../../../dist/src/actors/tasks/settings.js';
import { WorkerHost } from '../../../dist/src/actors/threads/worker-host.js';
import { deferred } from '../../../dist/src/lib/async.js';
import { sleep } from '../../../dist/src/lib/clock.js';
import { isTransient } from '../../../dist/src/model/errors.js';
import { DEFAULT_LIMITS } from '../../../dist/src/model/limits.js';
import { DEFAULT_TOPIC_SETTINGS } from '../../../dist/src/model/topic.js';
import { RequestContext } from '../../../dist/src/security/gate/context.js';
import { assemble } from '../../../dist/src/server/assemble.js';
import { NO_METER as meter } from '../../support/meter.js';
import { Process } from './process.js';
import { linkThreads } from './threads.js';

export const GRACE_MS = 1500;
export const STUCK_AFTER_MS = 5000;
const ADMIN = { kind: 'admin', tenant: 'default', principal: 'admin', expiresAtMs: Infinity };
export const CONTEXT = new RequestContext({
  presented: { source: 'simulation' },
  claims: ADMIN,
  rulesVersion: 0,
});

export const ASK_TIMEOUT_MS = 10_000;
const KILLED = 'the simulation killed it';

/** One run of a node: the parts that src/server puts together, without the HTTP in front. */
export class Server {
  /** starting, serving, stopping or gone. */
  phase = 'starting';
  /**
   * The living workers, each with its `thread`, a `kill()`, its clients' open `connections` and,
   * once it serves, its `host` and `mesh`. A connection has a `drop()` and a set of `requests`.
   */
  workers = new Set();
  hasStalledWorker = false;
  stoppingAtMs = Infinity;
  goneAtMs = Infinity;
  #cluster;

  constructor(cluster, machine) {
    const { world, network, storage } = cluster;
    this.#cluster = cluster;
    this.machine = machine;
    this.name = machine.name;
    this.processId = world.random.id();
    this.process = new Process(world, machine);
    this.bus = network.connect(this.name, this.process);
    this.storage = storage.connect(this.name, this.process, machine.mailbox);
  }

  get listeners() {
    return [...this.workers].filter(({ mesh }) => mesh);
  }

  get mesh() {
    return this.listeners[0].mesh;
  }

  async start() {
    const { world, settings } = this.#cluster;
    const { process: clock, processId, bus, storage } = this;
    const logger = this.#logger();
    const self = { id: this.name, processId, workers: settings.workers };
    world.note(this.name, `starts as ${processId}`);
    this.membership = new HeartbeatMembership({ self, bus, clock, logger, graceMs: GRACE_MS });
    this.#cluster.onMembership?.(this);
    this.node = new ActorNode({
      membership: this.membership,
      bus,
      storage,
      clock,
      logger,
      meter,
      spawn: (place, onExit) => this.#spawn(place, onExit),
      askTimeoutMs: ASK_TIMEOUT_MS,
      stuckAfterMs: STUCK_AFTER_MS,
      shards: settings.shards,
    });
    void this.node.failed.then(({ message }) => world.violate('no bug', message));
    await this.node.start();
    this.phase = 'serving';
    world.note(this.name, 'serves');
  }

  /** What SIGTERM does. */
  async stop() {
    const { world } = this.#cluster;
    this.phase = 'stopping';
    this.stoppingAtMs = world.nowMs;
    await Promise.all(
      this.listeners.map((worker) => Promise.race([stopServing(worker), worker.gone])),
    );
    await sleep(this.process, 0);
    await this.node.stop();
    this.kill();
  }

  kill() {
    this.#cluster.world.note(this.name, 'is gone');
    this.phase = 'gone';
    this.goneAtMs = Math.min(this.goneAtMs, this.#cluster.world.nowMs);
    this.process.kill();
    for (const { connections } of this.workers)
      for (const connection of connections) connection.drop();
  }

  #spawn(place, onExit) {
    const { world, settings } = this.#cluster;
    const thread = this.process.thread();
    const [link, workerLink] = linkThreads(world, [this.process, thread]);
    const logger = this.#logger();
    const host = new WorkerHost({
      ...{ ...place, logger, meter },
      link: workerLink,
      clock: thread,
      // Work takes no time here, and the world's next event begins once no microtask is left.
      eventLoop: {
        afterMicrotasks: queueMicrotask,
        afterPass: (run) => thread.receiveAt(world.nowMs + world.random.scaled(0.01, 0.2), run),
      },
      processId: this.processId,
      workers: settings.workers,
      askTimeoutMs: ASK_TIMEOUT_MS,
      idleActorsMax: settings.idleActorsMax,
      shards: settings.shards,
    });
    const { ask } = host;
    host.ask = (to, name, message, ...rest) => {
      const answer = ask(to, name, message, ...rest);
      this.#cluster.onAsk?.(name, { to, message, answer });
      return answer;
    };
    overrideSizes(host.storage, settings.storeSizes ?? {});
    for (const other of this.workers) {
      const [own, others] = linkThreads(world, [thread, other.thread]);
      host.connect(other.place, own);
      other.host.connect(place, others);
    }
    world.outside.after(world.random.between(20, 80), thread.pause());
    const gone = deferred();
    const kill = () => {
      this.workers.delete(worker);
      worker.goneAtMs = Math.min(worker.goneAtMs, world.nowMs);
      thread.kill();
      gone.resolve();
      for (const connection of worker.connections) connection.drop();
      this.process.after(0, () => onExit(KILLED));
    };
    const worker = {
      place,
      thread,
      host,
      kill,
      gone: gone.promise,
      goneAtMs: Infinity,
      connections: new Set(),
    };
    this.workers.add(worker);
    this.#assemble(worker, logger).catch((error) => world.violate('no bug', error.stack));
    return { link, terminate: async () => kill() };
  }

  async #assemble(worker, logger) {
    const { settings } = this.#cluster;
    const {
      workers,
      passivateAfterMs,
      unsettledOffsets = DEFAULT_LIMITS.unsettledOffsets,
    } = settings;
    const { place, thread: clock, host: node } = worker;
    const uniqueId = () => clock.randomId();
    const assembling = assemble(
      { node, decoding: {}, clock, logger, meter, uniqueId },
      {
        ...{ ...place, workers, passivateAfterMs },
        listeners: workers,
        isCluster: true,
        limits: { ...DEFAULT_LIMITS, unsettledOffsets },
        topicDefaults: DEFAULT_TOPIC_SETTINGS,
        retentionGraceMs: 600_000,
        tasks: DEFAULT_TASK_SETTINGS,
        gate: {},
        egressAllow: [],
        autoCreate: true,
        minFreeBytes: 0,
      },
    );
    try {
      const { mesh, kinds } = await assembling;
      worker.mesh = mesh;
      node.run(kinds);
    } catch (error) {
      if (!isTransient(error)) throw error;
      await sleep(clock, 250);
      await this.#assemble(worker, logger);
    }
  }

  /** The product logs an error only for a bug, or for a worker that it has lost. */
  #logger() {
    const { world } = this.#cluster;
    const describe = ({ cause, ...fields }, message) =>
      `${message} ${JSON.stringify(fields)} ${cause?.split('\n', 1)[0] ?? ''}`;
    const note = (fields, message) => world.note(this.name, describe(fields, message));
    const error = (fields, message) => {
      const { cause } = fields;
      const isCaused = cause === KILLED || (cause === 'it is stuck' && this.hasStalledWorker);
      if (isCaused) note(fields, message);
      else world.violate('no bug', `${this.name}: ${message}: ${cause}`);
    };
    return { debug: note, info: note, warn: note, error };
  }
}

async function stopServing({ thread, mesh, connections }) {
  // Not while the thread is paused.
  await sleep(thread, 0);
  await mesh.stop();
  const requests = () => [...connections].flatMap((connection) => [...connection.requests]);
  while (requests().length > 0) await Promise.allSettled(requests());
}
