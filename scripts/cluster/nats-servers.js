import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';

const CONFIG = fileURLToPath(new URL('../../docker/nats.conf', import.meta.url));
const START_TIMEOUT_MS = 60_000;

/**
 * Free loopback ports. They are below the range that the system hands out by itself, so that a
 * server can come back on its port without finding an outgoing connection there.
 */
export async function freePorts(count) {
  const held = [];
  while (held.length < count) {
    const server = createServer().listen(12_000 + Math.floor(Math.random() * 20_000), '127.0.0.1');
    if (await once(server, 'listening').catch(() => false)) held.push(server);
  }
  const ports = held.map((server) => server.address().port);
  await Promise.all(held.map((server) => once(server.close(), 'close')));
  return ports;
}

const monitorUrls = new Map();

/** The monitoring ports of the servers at these URLs, as far as this process started them. */
export const monitorUrlsOf = (urls) => urls.flatMap((url) => monitorUrls.get(url) ?? []);

/** One nats-server process on loopback, which can be killed and started again on its data. */
export class NatsServer {
  log = '';
  #command;
  #args;
  #env;
  #child;
  #exited = Promise.resolve();

  constructor(command, { name, port, monitorPort, args, env }) {
    this.name = name;
    this.port = port;
    this.url = `nats://127.0.0.1:${port}`;
    this.monitorUrl = `http://127.0.0.1:${monitorPort}`;
    this.#command = command;
    this.#args = args;
    monitorUrls.set(this.url, this.monitorUrl);
    this.#env = env;
  }

  get pid() {
    return this.#child.pid;
  }

  get isRunning() {
    return this.#child?.exitCode === null && this.#child.signalCode === null;
  }

  start() {
    this.#child = spawn(this.#command, this.#args, {
      env: { PATH: process.env.PATH, ...this.#env },
      stdio: ['ignore', 'ignore', 'pipe'],
      detached: true,
    });
    this.#child.stderr.on('data', (text) => (this.log = (this.log + text).slice(-20_000)));
    const killAtExit = this.#child.kill.bind(this.#child, 'SIGKILL');
    process.once('exit', killAtExit);
    this.#exited = once(this.#child, 'close').finally(() => process.off('exit', killAtExit));
  }

  async kill(signal = 'SIGKILL') {
    this.#child?.kill(signal);
    await this.#exited;
  }

  /** Resolves once JetStream has a leader and this server has caught up. */
  async healthy() {
    for (const deadline = Date.now() + START_TIMEOUT_MS; ; await sleep(50)) {
      const response = await fetch(`${this.monitorUrl}/healthz`).catch(() => undefined);
      await response?.body.cancel();
      if (response?.ok) return;
      if (!this.isRunning || Date.now() > deadline)
        throw new Error(`${this.name} is not healthy:\n${this.log}`);
    }
  }
}

/** Three servers on loopback, with the config file that the containers use, or another like it. */
export async function startNatsCluster(command, folder, config = CONFIG) {
  const ports = await freePorts(9);
  const routes = [0, 1, 2].map((index) => [
    `NATS_ROUTE_${index + 1}`,
    `"nats://127.0.0.1:${ports[3 + index]}"`,
  ]);
  const servers = [0, 1, 2].map((index) => {
    const name = `nats-${index + 1}`;
    const env = {
      NATS_NAME: name,
      NATS_LISTEN: `"127.0.0.1:${ports[index]}"`,
      NATS_CLUSTER_LISTEN: `"127.0.0.1:${ports[3 + index]}"`,
      NATS_MONITOR: `"127.0.0.1:${ports[6 + index]}"`,
      NATS_STORE: JSON.stringify(join(folder, name)),
      ...Object.fromEntries(routes),
    };
    const args = ['--config', config];
    return new NatsServer(command, {
      name,
      port: ports[index],
      monitorPort: ports[6 + index],
      args,
      env,
    });
  });
  for (const server of servers) server.start();
  await Promise.all(servers.map((server) => server.healthy()));
  return servers;
}

/** One server that stands alone, on loopback. */
export async function startNatsServer(command, extraArgs) {
  const [port, monitorPort] = await freePorts(2);
  const args = [
    '--addr',
    '127.0.0.1',
    '--port',
    String(port),
    '-m',
    String(monitorPort),
    ...extraArgs,
  ];
  const server = new NatsServer(command, { name: 'nats', port, monitorPort, args, env: {} });
  server.start();
  await server.healthy();
  return server;
}
