import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { freePorts } from '../cluster/nats-servers.js';
import { runInForeground } from './foreground.js';

/** What Debian puts on the PATH is a wrapper for the system's own instance, with its user and logs. */
const DEBIAN_PROGRAM = '/usr/lib/rabbitmq/bin/rabbitmq-server';

/** One RabbitMQ with an epmd of its own, all on loopback. `settings` go into its rabbitmq.conf. */
export async function startRabbitMq(program, folder, settings = {}) {
  const [port, distributionPort, epmdPort] = await freePorts(3);
  const [username, password] = ['mesh', `p@ss/${randomUUID()}`];
  const lines = Object.entries({
    'listeners.tcp.1': `127.0.0.1:${port}`,
    'distribution.listener.interface': '127.0.0.1',
    default_user: username,
    default_pass: password,
    ...settings,
  }).map(([name, value]) => `${name} = ${value}\n`);
  await writeFile(join(folder, 'rabbitmq.conf'), lines);
  await writeFile(join(folder, 'plugins'), '[].\n');
  const env = {
    PATH: process.env.PATH,
    HOME: folder,
    LANG: 'C.UTF-8',
    ERL_EPMD_PORT: epmdPort,
    ERL_EPMD_ADDRESS: '127.0.0.1',
    // For the short-lived nodes that it starts, too.
    ERL_FLAGS:
      '-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none',
    RABBITMQ_NODENAME: 'rabbit@localhost',
    RABBITMQ_DIST_PORT: distributionPort,
    RABBITMQ_CONF_ENV_FILE: join(folder, 'none'),
    RABBITMQ_CONFIG_FILE: join(folder, 'rabbitmq.conf'),
    RABBITMQ_ADVANCED_CONFIG_FILE: join(folder, 'none.config'),
    RABBITMQ_ENABLED_PLUGINS_FILE: join(folder, 'plugins'),
    RABBITMQ_MNESIA_BASE: join(folder, 'data'),
    RABBITMQ_LOG_BASE: folder,
    RABBITMQ_LOGS: '-',
    // The script then becomes the server, so that killing the child ends it.
    RUNNING_UNDER_SYSTEMD: 'true',
  };
  const stopEpmd = await runInForeground('epmd', [], { port: epmdPort, env });
  const server = existsSync(DEBIAN_PROGRAM) ? DEBIAN_PROGRAM : program;
  const stopServer = await runInForeground(server, [], { port, env, cwd: folder });
  return { port, username, password, stop: () => Promise.all([stopServer(), stopEpmd()]) };
}
