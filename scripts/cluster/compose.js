import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { parse } from 'yaml';
import { freePorts, NatsServer } from './nats-servers.js';

const ROOT = fileURLToPath(new URL('../../', import.meta.url));
const CLI = join(ROOT, 'dist/src/cli/main.js');

/**
 * Runs the services of docker-compose.yml as local processes, with the same commands, variables
 * and config files. Only addresses and paths change: hosts become loopback ports, and volumes
 * become folders. With `anyPorts`, the nodes take free ports instead of the published ones.
 */
export async function startCompose({ natsCommand, folder, environment, anyPorts = false }) {
  const { services } = parse(readFileSync(join(ROOT, 'docker-compose.yml'), 'utf8'), {
    merge: true,
  });
  const natsNames = Object.keys(services).filter((name) =>
    services[name].image?.startsWith('nats:'),
  );
  const spare = await freePorts(3 * natsNames.length);
  const ports = Object.fromEntries(
    natsNames.map((name) => [name, { 4222: spare.pop(), 6222: spare.pop(), 8222: spare.pop() }]),
  );

  function localise(name) {
    const { command, environment: variables, volumes, ports: published } = services[name];
    const mounts = new Map(
      volumes
        .map((volume) => volume.split(':'))
        .map(([from, to]) => [to, join(from.startsWith('.') ? ROOT : folder, from)]),
    );
    const rewrite = (text) =>
      text
        .replace(
          /([\w.-]+):(4222|6222|8222)/g,
          (_, host, port) => `127.0.0.1:${(ports[host] ?? ports[name])[port]}`,
        )
        .replace('0.0.0.0', '127.0.0.1')
        .replace(/^--port=.*/, () => `--port=${anyPorts ? 0 : published[0].split(':')[1]}`)
        .replace(/(?<=^|[="])\/[\w/.]+/, (path) => mounts.get(path))
        .replace(/\$\{(\w+):-\}/, (_, variable) => environment[variable] ?? '');
    const env = Object.fromEntries(
      Object.entries(variables).map(([key, value]) => [key, rewrite(value)]),
    );
    return { name, args: command.map(rewrite), env };
  }

  const servers = natsNames.map(
    (name) =>
      new NatsServer(natsCommand, {
        ...localise(name),
        port: ports[name][4222],
        monitorPort: ports[name][8222],
      }),
  );
  for (const server of servers) server.start();
  const nodes = Object.keys(services)
    .filter((name) => services[name].build)
    .map((name) => startNode(localise(name)));

  async function stop() {
    await Promise.all(nodes.map((node) => node.stop()));
    await Promise.all(servers.map((server) => server.kill('SIGTERM')));
  }
  try {
    return { servers, nodes: await Promise.all(nodes.map(({ listening }) => listening)), stop };
  } catch (error) {
    await stop();
    throw error;
  }
}

function startNode({ name, args, env }) {
  // In a group of its own, so that Ctrl-C reaches only the script, which stops things in order.
  const child = spawn(process.execPath, [CLI, ...args], { env, detached: true });
  process.once('exit', () => child.kill('SIGKILL'));
  const exited = once(child, 'close');
  const log = createInterface(child.stderr);
  let lastLine = '';
  log.on('line', (line) => (lastLine = line));
  const listening = Promise.race([
    once(createInterface(child.stdout), 'line').then(([line]) => ({
      id: name,
      pid: child.pid,
      url: line.split(' ').at(-1),
      log,
    })),
    exited.then(() => Promise.reject(new Error(`${name} did not start: ${lastLine}`))),
  ]);
  return { listening, stop: () => (child.kill('SIGTERM'), exited) };
}
