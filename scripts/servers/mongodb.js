import { randomBytes } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { MongoClient } from 'mongodb';
import { freePorts } from '../cluster/nats-servers.js';
import { launch } from './foreground.js';

const LOGIN = { user: 'tester', password: 'p@ss/w0rd of tester' };

/** A replica set of one member on loopback, which asks for a password. */
export async function startMongoDb(mongod, folder) {
  const keyFile = join(folder, 'members.key');
  await writeFile(keyFile, randomBytes(32).toString('hex'), { mode: 0o600 });
  const [port] = await freePorts(1);
  const urlAt = (at = port) => `mongodb://127.0.0.1:${at}/?directConnection=true`;
  const flags = [
    ...['--bind_ip', '127.0.0.1', '--port', String(port), '--nounixsocket', '--dbpath', folder],
    ...['--replSet', 'tests', '--keyFile', keyFile, '--oplogSize', '64'],
    ...[
      '--wiredTigerCacheSizeGB',
      '0.25',
      '--setParameter',
      'diagnosticDataCollectionEnabled=false',
    ],
    ...['--setParameter', 'periodicNoopIntervalSecs=1', '--setParameter', 'enableTestCommands=1'],
  ];
  const connect = () => MongoClient.connect(urlAt(), { serverSelectionTimeoutMS: 500 });
  const { client: first, stop } = await launch(mongod, flags, { connect });

  // Until it has a user, a server lets loopback set it up.
  const admin = first.db('admin');
  const members = [{ _id: 0, host: `127.0.0.1:${port}` }];
  await admin.command({ replSetInitiate: { _id: 'tests', members } });
  while (!(await admin.command({ hello: 1 })).isWritablePrimary) await sleep(50);
  await admin.command({ createUser: LOGIN.user, pwd: LOGIN.password, roles: ['root'] });
  await first.close();

  const auth = { username: LOGIN.user, password: LOGIN.password };
  const client = await MongoClient.connect(urlAt(), { auth });
  return { port, login: LOGIN, urlAt, client, stop: () => client.close().finally(stop) };
}
