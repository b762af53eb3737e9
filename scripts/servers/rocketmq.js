import { execFile, spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdir, writeFile } from 'node:fs/promises';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { freePorts } from '../cluster/nats-servers.js';
import { classPathOf } from './maven.js';

export const VERSIONS = { 4: '4.9.7', 5: '5.3.3' };

const LAUNCHER = fileURLToPath(new URL('RocketMqOnLoopback.java', import.meta.url));
const START_TIMEOUT_MS = 120_000;
const MIB = 1024 * 1024;
const JAVA_OPTIONS = [
  ...['-Xmx384m', '-XX:+UseSerialGC', '-XX:TieredStopAtLevel=1'],
  '-Djava.net.preferIPv4Stack=true',
  ...['java.nio', 'sun.nio.ch', 'jdk.internal.ref'].map(
    (name) => `--add-opens=java.base/${name}=ALL-UNNAMED`,
  ),
];

const STORE = {
  flushDiskType: 'SYNC_FLUSH',
  mappedFileSizeCommitLog: 32 * MIB,
  // A multiple of an entry's size, which is 20 bytes in an ordinary queue and 46 in one of batches.
  mappedFileSizeConsumeQueue: 20 * 5000,
  mapperFileSizeBatchConsumeQueue: 46 * 5000,
  maxHashSlotNum: 10_000,
  maxIndexNum: 100_000,
  mappedFileSizeTimerLog: MIB,
  // A busy machine or a full disk must not make it refuse or remove messages.
  waitTimeMillsInSendQueue: 5000,
  osPageCacheBusyTimeOutMills: 5000,
  cleanFileForciblyEnable: false,
};

/** A process that can be killed and started again. */
async function serverOf(java, role, folder, settings) {
  const file = join(folder, `${role}-${settings.listenPort}.properties`);
  const lines = Object.entries(settings).map(([name, value]) => `${name}=${value}\n`);
  await writeFile(file, lines);
  let child;
  let exited;
  const kill = () => child?.kill('SIGKILL');
  return {
    start() {
      let output = '';
      child = spawn('java', [...java, 'RocketMqOnLoopback', role, file]);
      exited = once(child, 'exit');
      process.once('exit', kill);
      const timer = setTimeout(kill, START_TIMEOUT_MS);
      return new Promise((resolve, reject) => {
        for (const stream of [child.stdout, child.stderr])
          stream.on('data', (chunk) => {
            output = output.slice(-4000) + chunk;
            if (output.includes('listening on loopback')) resolve();
          });
        exited.then(() => reject(new Error(`RocketMQ's ${role} ended:\n${output}`)), reject);
      }).finally(() => clearTimeout(timer));
    },
    async stop() {
      process.off('exit', kill);
      kill();
      await exited;
    },
  };
}

/** Each version has its own kind of ACL. Both get one user, who may do everything. */
async function requireKeys(folder, { accessKey, secretKey }) {
  await writeFile(
    join(folder, 'conf', 'plain_acl.yml'),
    JSON.stringify({ accounts: [{ accessKey, secretKey, admin: true }] }),
  );
  return {
    4: { aclEnable: true },
    5: {
      authenticationEnabled: true,
      authenticationMetadataProvider:
        'org.apache.rocketmq.auth.authentication.provider.LocalAuthenticationMetadataProvider',
      initAuthenticationUser: JSON.stringify({ username: accessKey, password: secretKey }),
    },
  };
}

/**
 * A name server and so many brokers of version 4 or 5, on loopback, with their data in the folder.
 * `settings` is what a mesh needs to use them, and `java` the arguments for a program that does.
 */
export async function startRocketMq(folder, major, brokerCount = 1) {
  const jars = await classPathOf(
    'rocketmq',
    ['namesrv', 'broker'].map((part) => `org.apache.rocketmq:rocketmq-${part}:${VERSIONS[major]}`),
  );
  await promisify(execFile)('javac', ['-proc:none', '-cp', jars, '-d', folder, LAUNCHER]);
  await mkdir(join(folder, 'conf'), { recursive: true });
  const logging = join(folder, 'conf', 'logback_broker.xml');
  await writeFile(logging, '<configuration><root level="OFF"/></configuration>');
  const java = [
    ...JAVA_OPTIONS,
    ...['user.home', 'rocketmq.home.dir', 'java.io.tmpdir'].map((name) => `-D${name}=${folder}`),
    ...['', 'rmq.'].map((prefix) => `-D${prefix}logback.configurationFile=${logging}`),
    ...['-cp', folder + delimiter + jars],
  ];

  const [namePort, ...ports] = await freePorts(1 + brokerCount);
  const address = `127.0.0.1:${namePort}`;
  const keys = { accessKey: 'actormesh', secretKey: randomUUID() };
  const acl = (await requireKeys(folder, keys))[major];
  const nameServer = await serverOf(java, 'namesrv', folder, { listenPort: namePort });
  const brokers = await Promise.all(
    ports.map((listenPort, index) =>
      serverOf(java, 'broker', folder, {
        listenPort,
        brokerName: `broker-${index}`,
        brokerIP1: '127.0.0.1',
        brokerIP2: '127.0.0.1',
        namesrvAddr: address,
        autoCreateTopicEnable: false,
        storePathRootDir: join(folder, `store-${index}`),
        storePathCommitLog: join(folder, `store-${index}`, 'commitlog'),
        ...STORE,
        ...acl,
      }),
    ),
  );
  const stop = () => Promise.all([nameServer, ...brokers].map((server) => server.stop()));
  try {
    await nameServer.start();
    await Promise.all(brokers.map((broker) => broker.start()));
  } catch (error) {
    await stop();
    throw error;
  }
  return { settings: { nameServers: [address], ...keys }, java, nameServer, brokers, stop };
}
