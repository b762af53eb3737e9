import { execFile, spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { freePorts } from '../cluster/nats-servers.js';
import { isListening } from './foreground.js';
import { classPathOf } from './maven.js';

const ARTIFACTS = ['org.apache.kafka:kafka_2.13:4.1.1', 'org.slf4j:slf4j-simple:1.7.36'];
const START_TIMEOUT_MS = 180_000;
const JAVA_OPTIONS = [
  '-Xmx512m',
  '-XX:+UseSerialGC',
  '-Dorg.slf4j.simpleLogger.defaultLogLevel=warn',
];

/**
 * One Kafka server in KRaft mode, on loopback, with its data in the folder. With `secure`, a map of
 * further settings, it has a second listener named SECURE, for SASL over TLS.
 */
export async function startKafka(folder, { secure, settings } = {}) {
  const java = [...JAVA_OPTIONS, '-cp', await classPathOf('kafka', ARTIFACTS)];
  const [port, controllerPort, securePort] = await freePorts(3);
  const listeners = [
    `PLAINTEXT://127.0.0.1:${port}`,
    ...(secure ? [`SECURE://127.0.0.1:${securePort}`] : []),
  ];
  const properties = {
    'process.roles': 'broker,controller',
    'node.id': 1,
    'controller.quorum.voters': `1@127.0.0.1:${controllerPort}`,
    'controller.listener.names': 'CONTROLLER',
    listeners: [...listeners, `CONTROLLER://127.0.0.1:${controllerPort}`],
    'advertised.listeners': listeners,
    'listener.security.protocol.map': 'PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL',
    'log.dirs': join(folder, 'logs'),
    'auto.create.topics.enable': false,
    'offsets.topic.replication.factor': 1,
    'offsets.topic.num.partitions': 1,
    'group.initial.rebalance.delay.ms': 0,
    'transaction.state.log.replication.factor': 1,
    'transaction.state.log.min.isr': 1,
    'transaction.state.log.num.partitions': 4,
    'log.cleaner.dedupe.buffer.size': 8 * 1024 * 1024,
    // So that a server which was killed may come back at once.
    'broker.session.timeout.ms': 3000,
    'broker.heartbeat.interval.ms': 500,
    ...secure,
    ...settings,
  };
  const file = join(folder, 'server.properties');
  await writeFile(
    file,
    Object.entries(properties).map(([name, value]) => `${name}=${value}\n`),
  );
  const clusterId = `A${randomBytes(16).toString('base64url').slice(1, 21)}A`;
  await promisify(execFile)('java', [
    ...java,
    'kafka.tools.StorageTool',
    'format',
    '-t',
    clusterId,
    '-c',
    file,
  ]);

  let child;
  let exited;
  const killAtExit = () => child.kill('SIGKILL');
  const kafka = {
    address: `127.0.0.1:${port}`,
    secureAddress: `127.0.0.1:${securePort}`,
    get pid() {
      return child.pid;
    },
    async start() {
      let output = '';
      child = spawn('java', [...java, 'kafka.Kafka', file], {
        stdio: ['ignore', 'ignore', 'pipe'],
      });
      child.stderr.on('data', (chunk) => (output = (output + chunk).slice(-4000)));
      exited = once(child, 'exit');
      process.once('exit', killAtExit);
      for (
        const deadlineMs = Date.now() + START_TIMEOUT_MS;
        !(await isListening(port));
        await sleep(100)
      ) {
        if (child.exitCode !== null || Date.now() > deadlineMs)
          throw new Error(`Kafka did not start:\n${output}`);
      }
    },
    async stop() {
      process.off('exit', killAtExit);
      child.kill('SIGKILL');
      await exited;
    },
  };
  await kafka.start();
  return kafka;
}
