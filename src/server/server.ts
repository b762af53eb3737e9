import { isIPv6 } from 'node:net';
import { isDeepStrictEqual } from 'node:util';
import { Worker } from 'node:worker_threads';
import type { Logger } from 'pino';
import { deferred, ignore, Serial } from '../lib/async.js';
import { systemClock as clock } from '../lib/clock.js';
import { messageOf } from '../lib/errors.js';
import { causeOf } from '../lib/logger.js';
import type { StartThread } from './deployment.js';
import { loadSettings, type ServerOptions } from './load-settings.js';
import { createLogger } from './logging.js';
import { loadSecrets } from './secrets.js';
import type { Settings } from './settings.js';
import { type Extensions, start } from './start.js';

export interface Server {
  /** Such as `http://127.0.0.1:10105`. */
  readonly url: string;
  readonly port: number;
  /** Where the admin routes and the console are: `url`, unless there is an admin port. */
  readonly adminUrl: string;
  readonly wsPort: number | undefined;
  readonly tcpPort: number | undefined;
  readonly grpcPort: number | undefined;
  /** The one that it started with. */
  readonly adminToken: string | undefined;
  /** Nobody gave one, so it made one and keeps it in the data folder. */
  readonly hasMadeAdminToken: boolean;
  /** Resolves once the server has stopped: to the cause, if it stopped by itself. */
  readonly closed: Promise<Error | undefined>;
  /**
   * Reads the settings again, and takes up the gate's rules and keys and the TLS files. If it
   * rejects, the old ones stay.
   */
  reload(): Promise<void>;
  /**
   * Finishes what is under way, releases open deliveries at no cost in attempts, and stops. If a
   * part fails to stop, it rejects once all the others have.
   */
  close(): Promise<void>;
}

/** What a program can give the server besides settings. */
export interface ServerDependencies extends Extensions {
  /** Where `ACTORMESH_*` variables and `${NAME}` are looked up. By default, `process.env`. */
  readonly environment?: Readonly<Record<string, string | undefined>>;
  /** By default, JSON lines on standard error. */
  readonly logger?: Logger;
}

/** Starts a mesh, or a node of one, in this process, and resolves once it can serve. */
export function createServer(
  options: ServerOptions = {},
  deps: ServerDependencies = {},
): Promise<Server> {
  const entry = new URL('./worker.js', import.meta.url);
  return createServerOn((thread) => new Worker(entry, thread), options, deps);
}

/** The same on other worker threads, such as those of `actormesh/testing`. */
export async function createServerOn(
  startThread: StartThread,
  options: ServerOptions,
  deps: ServerDependencies,
): Promise<Server> {
  const read = () => loadSettings(options, deps.environment ?? process.env);
  const settings = await read();
  const secrets = await loadSecrets(settings);
  const logger = deps.logger ?? (await createLogger(settings.runtime));
  const shutdownHooks: (() => unknown)[] = [];
  const failure = deferred<Error>();
  const closed = deferred<Error | undefined>();
  let closing: Promise<void> | undefined;
  const close = (cause?: Error) =>
    (closing ??= stopAll(shutdownHooks, logger).finally(() => closed.resolve(cause)));

  // The cause of such a stop matters more than a failure in it, which has been logged.
  const closeFor = (cause?: Error) => close(cause).catch(ignore);
  const startup = {
    settings,
    logger,
    processId: clock.randomId(),
    startThread,
    onStop: (hook: () => unknown) => void shutdownHooks.push(hook),
    fail: failure.resolve,
  };
  const started = await start(startup, secrets, deps).catch(async (error: unknown) => {
    await closeFor();
    throw error;
  });
  void failure.promise.then(closeFor);

  const reloads = new Serial();
  async function reload(): Promise<void> {
    if (closing) return;
    try {
      const now = await read();
      await started.reload(await loadSecrets(now, settings.runtime));
      logger.info({}, "the gate's settings were reloaded");
      if (!isDeepStrictEqual(fixedPartOf(now), fixedPartOf(settings))) {
        logger.warn({}, 'other settings have changed too, and count only after a restart');
      }
    } catch (error) {
      logger.error({ cause: messageOf(error) }, 'cannot reload; the old settings stay');
      throw error;
    }
  }

  const { host } = settings.runtime;
  const { port, adminPort = port, wsPort, tcpPort, grpcPort, adminToken } = started;
  const urlAt = (own: number) =>
    `${secrets.tls ? 'https' : 'http'}://${isIPv6(host) ? `[${host}]` : host}:${own}`;
  const hasMadeAdminToken = adminToken !== settings.security.gate.adminToken;
  if (hasMadeAdminToken || adminPort !== port)
    logger.info({ url: `${urlAt(adminPort)}/console` }, 'the console is ready');
  return {
    url: urlAt(port),
    adminUrl: urlAt(adminPort),
    port,
    wsPort,
    tcpPort,
    grpcPort,
    adminToken,
    hasMadeAdminToken,
    closed: closed.promise,
    reload: () => reloads.run(reload),
    close: () => close(),
  };
}

/** The last to start goes first. Each failure is logged, and the first is thrown at the end. */
async function stopAll(hooks: readonly (() => unknown)[], logger: Logger): Promise<void> {
  const failures: unknown[] = [];
  for (const stop of hooks.toReversed()) {
    try {
      await stop();
    } catch (error) {
      logger.error({ cause: causeOf(error) }, 'a part of the server failed to stop');
      failures.push(error);
    }
  }
  if (failures.length > 0) throw failures[0];
}

function fixedPartOf({ runtime, storage, security }: Settings): unknown {
  const { allowedHosts, allowedOrigins, egressAllow, audit } = security.gate;
  const { certFile, caFile, requireClientCertificate, plaintext } = runtime.tls;
  const tls = [certFile !== undefined, caFile !== undefined, requireClientCertificate, plaintext];
  return [{ ...runtime, tls }, storage, allowedHosts, allowedOrigins, egressAllow, audit];
}
