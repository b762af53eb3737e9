import { HeartbeatMembership } from '../../../dist/src/actors/cluster/heartbeats.js';
import { ActorNode } from '../../../dist/src/actors/node.js';
import { DEFAULT_TASK_SETTINGS } from '../../../dist/src/actors/tasks/settings.js';
import { hostShards } from '../../../dist/src/actors/threads/worker-host.js';
import { Catalog } from '../../../dist/src/actors/topics/catalog.js';
import { DEFAULT_LIMITS } from '../../../dist/src/model/limits.js';
import { DEFAULT_TOPIC_SETTINGS } from '../../../dist/src/model/topic.js';
import { createEgressPolicy } from '../../../dist/src/security/egress.js';
import { RequestContext } from '../../../dist/src/security/gate/context.js';
import { assemble } from '../../../dist/src/server/assemble.js';
import { allKinds } from '../../../dist/src/server/kinds.js';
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

const ASK_TIMEOUT_MS = 10_000;
const KILLED = 'the simulation killed it';
const egress = createEgressPolicy([]);

/** One run of a node: the parts that src/server puts together, without the HTTP in front. */
export class Server {
  /** starting, serving, stopping or gone. */
  phase = 'starting';
  /** The clients' open connections, each with a `drop()` and a set of `requests`. */
  connections = new Set();
  /** The living workers, each with its `thread` and a `kill()`. */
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

  async start() {
    const { world, settings } = this.#cluster;
    const { process: clock, processId, bus, storage } = this;
    const logger = this.#logger();
    const self = { id: this.name, processId, workers: settings.workers };
    world.note(this.name, `starts as ${processId}`);
    this.membership = new HeartbeatMembership({ self, bus, clock, logger, graceMs: GRACE_MS });
    this.#cluster.onMembership?.(this);
    const catalog = new Catalog(storage.meta);
    await catalog.fresh();
    this.node = new ActorNode({
      membership: this.membership,
      bus,
      storage,
      clock,
      logger,
      meter,
      spawn: (onExit) => this.#spawn(onExit),
      askTimeoutMs: ASK_TIMEOUT_MS,
      stuckAfterMs: STUCK_AFTER_MS,
      shards: settings.shards,
    });
    void this.node.failed.then(({ message }) => world.violate('no bug', message));
    const { mesh } = await assemble({
      node: this.node,
      storage,
      catalog,
      decoding: {},
      taskSettings: DEFAULT_TASK_SETTINGS,
      logger,
      meter,
      gateSettings: {},
      egress,
      clock,
      limits: DEFAULT_LIMITS,
      autoCreate: true,
      minFreeBytes: 0,
      uniqueId: () => clock.randomId(),
    });
    this.mesh = mesh;
    await this.node.start();
    this.phase = 'serving';
    world.note(this.name, 'serves');
  }

  /** What SIGTERM does. */
  async stop() {
    const { world } = this.#cluster;
    this.phase = 'stopping';
    this.stoppingAtMs = world.nowMs;
    await this.#turn();
    await this.mesh.stop();
    const requests = () => [...this.connections].flatMap((connection) => [...connection.requests]);
    while (requests().length > 0) await Promise.allSettled(requests());
    await this.#turn();
    await this.node.stop();
    this.kill();
  }

  kill() {
    this.#cluster.world.note(this.name, 'is gone');
    this.phase = 'gone';
    this.goneAtMs = Math.min(this.goneAtMs, this.#cluster.world.nowMs);
    this.process.kill();
    for (const connection of this.connections) connection.drop();
  }

  /** Resolves within the process, so not while that is paused. */
  #turn() {
    return new Promise((resolve) => this.process.after(0, resolve));
  }

  #spawn(onExit) {
    const { world, settings } = this.#cluster;
    const thread = this.process.thread();
    const [link, workerLink] = linkThreads(world, [this.process, thread]);
    const { unsettledOffsets = DEFAULT_LIMITS.unsettledOffsets } = settings;
    const topics = {
      limits: { ...DEFAULT_LIMITS, unsettledOffsets },
      topicDefaults: DEFAULT_TOPIC_SETTINGS,
      passivateAfterMs: settings.passivateAfterMs,
      retentionGraceMs: 600_000,
    };
    const actors = { topics, tasks: DEFAULT_TASK_SETTINGS, egressAllow: [] };
    hostShards({
      link: workerLink,
      clock: thread,
      // Work takes no time here, and the world's next event begins once no microtask is left.
      eventLoop: { afterMicrotasks: queueMicrotask, afterPass: (run) => thread.after(0, run) },
      processId: this.processId,
      askTimeoutMs: ASK_TIMEOUT_MS,
      idleActorsMax: settings.idleActorsMax,
      shards: settings.shards,
      createKinds: (deps) => allKinds(deps, actors),
    });
    world.outside.after(world.random.between(20, 80), thread.pause());
    const kill = () => {
      this.workers.delete(worker);
      thread.kill();
      this.process.after(0, () => onExit(KILLED));
    };
    const worker = { thread, kill };
    this.workers.add(worker);
    return { link, terminate: async () => kill() };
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
