import { Condition, ignore, unlessAborted } from '../../lib/async.js';
import { backoffMs, sleep, systemClock as clock } from '../../lib/clock.js';
import { messageOf } from '../../lib/errors.js';
import type { LogFields, Logger, LogLevel } from '../../lib/logger.js';
import { Throttle } from '../../lib/throttle.js';
import { type Definition, directionsOf } from '../../model/connectors/definition.js';
import { hasCode } from '../../model/errors.js';
import type { Environment } from '../../model/variables.js';
import { SHARED_VARIABLE_PREFIX } from '../control/validation.js';
import { type ConnectorThread, startThread, type ThreadLimits } from './connector-thread.js';
import type { MeshApi } from './mesh-api.js';
import type { MeshAddress, ThreadReport } from './protocol.js';
import { StatusTracker } from './status.js';

/** A lease ends well before the scheduler gives a silent worker's connectors away. */
const LEASE_HEARTBEATS = 3;
export const EXPIRY_HEARTBEATS = 5;
const BACKOFF_FIRST_MS = 250;
/** A fault that comes with each record is logged this often, and no more. */
const WARNINGS_APART_MS = 1000;

/** What all the connectors of a worker share. */
export interface SupervisorDependencies extends ThreadLimits {
  readonly workerId: string;
  readonly mesh: MeshAddress;
  readonly api: MeshApi;
  readonly environment: Environment;
  readonly folder: string | undefined;
  readonly heartbeatMs: number;
  readonly maxBackoffMs: number;
  readonly hungAfterMs: number;
  readonly logger: Logger;
}

export interface ConnectorJob {
  readonly definition: Definition;
  /** The config file, the mesh's scheduler, or the worker's own `/control/start`. */
  readonly origin: 'file' | 'scheduler' | 'control';
  /** Given by the scheduler. For the other origins, the supervisor claims one. */
  readonly generation?: number;
}

/** Keeps one connector running in a thread of its own, for as long as it is the latest run. */
export class Supervisor {
  readonly job: ConnectorJob;
  readonly status: StatusTracker;
  readonly #deps: SupervisorDependencies;
  readonly #stopping = new AbortController();
  readonly #changed = new Condition(clock);
  readonly #done: Promise<void>;
  #thread: ConnectorThread | undefined;
  #leaseUntilMs = 0;
  #isFenced = false;
  readonly #warnings = new Throttle(WARNINGS_APART_MS);

  /** It begins once `after` has resolved, so that two runs in one process never overlap. */
  constructor(job: ConnectorJob, deps: SupervisorDependencies, after: Promise<void> | undefined) {
    this.job = job;
    this.#deps = deps;
    this.status = new StatusTracker(directionsOf(job.definition));
    this.#done = this.#run(after);
  }

  get isStopping(): boolean {
    return this.#stopping.signal.aborted;
  }

  stop(): Promise<void> {
    this.#stopping.abort();
    return this.#done;
  }

  async #run(after: Promise<void> | undefined): Promise<void> {
    await after;
    const generation = this.job.generation ?? (await this.#claim());
    if (generation !== undefined) {
      const threadsEnded = new AbortController();
      await Promise.all([
        this.#keepThread(generation).finally(() => threadsEnded.abort()),
        this.#keepLease(generation, threadsEnded.signal),
      ]);
    }
    this.status.isCutOff = false;
    this.status.enter(this.#isFenced ? 'fenced' : 'stopped');
    // Without this last report, the connector would be listed as silent.
    if (generation !== undefined && !this.#isFenced) await this.#report(generation).catch(ignore);
  }

  async #claim(): Promise<number | undefined> {
    const { api, workerId, heartbeatMs } = this.#deps;
    const claimId = clock.randomId();
    while (!this.isStopping) {
      try {
        return await api.claim(this.job.definition, workerId, claimId);
      } catch (error) {
        this.#fail(`the mesh: ${messageOf(error)}`);
        await sleep(clock, heartbeatMs, this.#stopping.signal);
      }
    }
    return undefined;
  }

  async #keepLease(generation: number, signal: AbortSignal): Promise<void> {
    const { heartbeatMs } = this.#deps;
    const isStarting = () => this.status.state === 'starting';
    for (let isOver = false; !isOver; isOver = signal.aborted) {
      const askedAtMs = clock.now();
      const wasStarting = isStarting();
      try {
        this.status.lags.sink = await this.#report(generation);
        this.#leaseUntilMs = askedAtMs + LEASE_HEARTBEATS * heartbeatMs;
        this.status.isCutOff = false;
        this.#thread?.post({ type: 'lease', untilMs: this.#leaseUntilMs });
        this.#changed.notify();
      } catch (error) {
        if (hasCode(error, 'CONNECTOR_FENCED')) {
          this.#fence(error.message);
          return;
        }
        this.#warn(`the mesh: ${messageOf(error)}`);
        this.status.isCutOff = clock.now() >= this.#leaseUntilMs;
      }
      // The end of the start is reported at once. Later changes wait, since an outage makes many.
      const dueMs = askedAtMs + heartbeatMs;
      const hasStarted = () => wasStarting && !isStarting();
      while (!signal.aborted && clock.now() < dueMs && !hasStarted())
        await this.#changed.wait(dueMs, signal);
    }
  }

  #report(generation: number): Promise<number | null> {
    const { api, heartbeatMs } = this.#deps;
    const expiresInMs = EXPIRY_HEARTBEATS * heartbeatMs;
    return api.report(this.job.definition.id, generation, this.status.snapshot(), expiresInMs);
  }

  async #keepThread(generation: number): Promise<void> {
    const { signal } = this.#stopping;
    const { maxBackoffMs } = this.#deps;
    for (let crashes = 1; ; crashes++) {
      // No code of a plugin's is loaded unless the gate has just allowed it.
      while (!signal.aborted && clock.now() >= this.#leaseUntilMs)
        await this.#changed.wait(Infinity, signal);
      if (signal.aborted) return;
      const startedAtMs = clock.now();
      const thread = (this.#thread = this.#startThread(generation));
      thread.post({ type: 'lease', untilMs: this.#leaseUntilMs });
      const cause = await unlessAborted(thread.ended, signal);
      if (cause === undefined) return thread.stop();
      this.#fail(cause);
      if (clock.now() - startedAtMs > 2 * maxBackoffMs) crashes = 1;
      await sleep(clock, backoffMs(crashes, BACKOFF_FIRST_MS, maxBackoffMs), signal);
    }
  }

  #startThread(generation: number): ConnectorThread {
    const { definition, origin } = this.job;
    const { folder, mesh, maxBackoffMs, hungAfterMs, environment } = this.#deps;
    const isSent = origin !== 'file';
    // Drivers look for passwords in variables of their own, and would send them to any host.
    const visible = Object.entries(environment).filter(
      ([name]) => !isSent || name.startsWith(SHARED_VARIABLE_PREFIX),
    );
    const data = { definition, generation, isSent, folder, mesh, maxBackoffMs, hungAfterMs };
    return startThread(data, Object.fromEntries(visible), this.#deps, (message) =>
      this.#onReport(message),
    );
  }

  #onReport(message: ThreadReport): void {
    const { status } = this;
    switch (message.type) {
      case 'tick':
        status.add(message.since);
        status.lags.source = message.lag;
        status.offset = message.offset ?? status.offset;
        return;
      case 'running':
        status.enter('running', message.direction);
        this.#log('info', `the ${message.direction} is running`);
        return this.#changed.notify();
      case 'failed':
        return this.#fail(message.message, message.direction);
      case 'fenced':
        return this.#fence(message.message);
      case 'warned':
        return this.#warn(message.message);
      case 'logged':
        return this.#log(message.level, message.message, message.fields);
    }
  }

  #fence(cause: string): void {
    this.status.warn(cause);
    this.#log('warn', 'it is fenced, and ends', { cause });
    this.#isFenced = true;
    this.#stopping.abort();
  }

  #fail(cause: string, direction?: 'source' | 'sink'): void {
    this.status.fail(cause, direction);
    this.#log('warn', 'it failed, and will be tried again', { cause });
    this.#changed.notify();
  }

  #warn(message: string): void {
    this.status.warn(message);
    if (this.#warnings.allows(clock.now())) this.#log('warn', message);
  }

  #log(level: LogLevel, message: string, fields?: LogFields): void {
    this.#deps.logger[level]({ ...fields, connector: this.job.definition.id }, message);
  }
}
