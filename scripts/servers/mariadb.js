import { execFile } from 'node:child_process';
import { writeFile } from 'node:fs/promises';
import { userInfo } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import mysql from 'mysql2/promise';
import { freePorts } from '../cluster/nats-servers.js';
import { launch } from './foreground.js';

const LOGIN = { user: 'tester', password: 'p@ss/w0rd of tester' };
const SETUP = `CREATE DATABASE IF NOT EXISTS shop CHARACTER SET utf8mb4;
CREATE USER IF NOT EXISTS '${LOGIN.user}'@'127.0.0.1' IDENTIFIED BY '${LOGIN.password}';
GRANT ALL ON *.* TO '${LOGIN.user}'@'127.0.0.1' WITH GRANT OPTION;
`;

export const BINLOG_FLAGS = [
  ...['--log-bin=binlog', '--server-id=1'],
  ...['--binlog-format=ROW', '--binlog-row-metadata=FULL'],
];

/**
 * One MariaDB on loopback, with a database `shop`, in a time zone that is not UTC and with no strict
 * mode. `restart` kills it, and starts it with other flags.
 */
export async function startMariaDb({ mariadbd, installDb }, folder, flags = []) {
  const common = [
    ...['--no-defaults', `--datadir=${join(folder, 'data')}`, `--user=${userInfo().username}`],
    ...['--innodb-log-file-size=8M', '--innodb-buffer-pool-size=32M', '--skip-name-resolve'],
    // A server that starts deletes every temporary table in this folder, other servers' too.
    `--tmpdir=${folder}`,
  ];
  await promisify(execFile)(installDb, [...common, '--skip-test-db']);
  await writeFile(join(folder, 'setup.sql'), SETUP);

  const [port] = await freePorts(1);
  const settings = [
    ...[...common, '--bind-address=127.0.0.1', `--port=${port}`],
    ...[`--socket=${join(folder, 'socket')}`, `--init-file=${join(folder, 'setup.sql')}`],
    ...['--default-time-zone=+05:45', '--sql-mode=', '--innodb-flush-log-at-trx-commit=2'],
  ];
  const connect = async () => {
    const connection = await mysql.createConnection({
      ...{ host: '127.0.0.1', port, database: 'shop', ...LOGIN, multipleStatements: true },
      ...{ dateStrings: true, supportBigNumbers: true },
    });
    await connection.query(`SET time_zone = '+00:00'`);
    return {
      query: async (sql, values) => (await connection.query(sql, values))[0],
      end: () => connection.end(),
    };
  };
  const start = (flags) => launch(mariadbd, [...settings, ...flags], { connect });
  let running = await start(flags);
  const stop = () => running.client.end().finally(running.stop);
  return {
    port,
    login: LOGIN,
    urlAt: (at = port) => `mysql://127.0.0.1:${at}/shop`,
    query: (sql, values) => running.client.query(sql, values),
    connect,
    stop,
    async restart(flags) {
      await stop();
      running = await start(flags);
    },
  };
}
