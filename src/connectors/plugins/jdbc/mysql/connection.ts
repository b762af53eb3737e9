import { connect } from 'node:net';
import mysql, { type ConnectionOptions, type QueryError } from 'mysql2/promise';
import { ignore, settlesWithin } from '../../../../lib/async.js';
import { systemClock } from '../../../../lib/clock.js';
import { BadSetting } from '../../../index.js';
import { badLogin } from '../../common/database.js';
import { addressOf, CONNECT_TIMEOUT_MS, type DatabaseConfig, QUERY_TIMEOUT_MS } from '../server.js';

const BAD_LOGIN = new Set([1045, 1698]);
const BAD_DATABASE = new Set([1044, 1049]);
const NEEDS_TLS = 'PUBLIC_KEY_RETRIEVAL_NOT_ALLOWED';

export type Parameter = string | Buffer | null;

export const errnoOf = (error: unknown) => (error as Partial<QueryError>).errno ?? 0;

/** With these the driver rounds no value, and the signal ends each of its sockets. */
export async function mysqlOptions(
  config: DatabaseConfig,
  signal: AbortSignal,
): Promise<ConnectionOptions> {
  const { tls, ...address } = await addressOf(config, 3306);
  const { host, port } = address;
  return {
    ...address,
    ssl: tls && { ...tls, rejectUnauthorized: true, verifyIdentity: true },
    // mysql2 gives TLS no host for an IP address, so Node checks the certificate against the
    // socket's `_host`, and without one against "localhost".
    stream: () =>
      Object.assign(connect({ host, port, signal, noDelay: true, keepAlive: true }), {
        _host: host,
      }),
    connectTimeout: CONNECT_TIMEOUT_MS,
    charset: 'utf8mb4',
    timezone: 'Z',
    dateStrings: true,
    jsonStrings: true,
    supportBigNumbers: true,
    bigNumberStrings: true,
    // Each size of batch is a statement of its own, and the server's room for them is shared.
    maxPreparedStatements: 32,
  };
}

/** The driver's own time-out keeps its timer running after the connection has broken. */
async function inTime<T>(query: Promise<T>): Promise<T> {
  if (await settlesWithin(systemClock, QUERY_TIMEOUT_MS, query)) return query;
  throw new Error(`the server has not answered a query for ${QUERY_TIMEOUT_MS} ms`);
}

export type MysqlConnection = Awaited<ReturnType<typeof connectToMysql>>;

export async function connectToMysql(config: DatabaseConfig, signal: AbortSignal) {
  const options = await mysqlOptions(config, signal);
  const connection = await mysql.createConnection(options).catch((error: unknown) => {
    if (BAD_LOGIN.has(errnoOf(error))) throw badLogin(config, error);
    if ((error as Partial<QueryError>).code === NEEDS_TLS)
      throw new BadSetting('tls', "the user's kind of password is sent only over TLS");
    throw BAD_DATABASE.has(errnoOf(error)) ? new BadSetting('url', error) : error;
  });
  // The next query fails too.
  connection.on('error', ignore);
  return {
    query: async <Row>(sql: string) => (await inTime(connection.query(sql)))[0] as Row[],
    /** Runs a prepared statement. Each row is a list. */
    async execute(sql: string, values: Parameter[]) {
      const [rows] = await inTime(connection.execute({ sql, rowsAsArray: true }, values));
      return rows as unknown[][];
    },
    // `end` would wait behind a query that has timed out.
    close: () => connection.destroy(),
  };
}
