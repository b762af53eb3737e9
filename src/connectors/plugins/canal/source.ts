import { crc32 } from 'node:zlib';
import type { Source } from '../../index.js';
import { connectToMysql, mysqlOptions } from '../jdbc/mysql/connection.js';
import { replicate } from './replica.js';
import type { SourceConfig } from './settings.js';
import { blamed, checkTables, findStart, type BinlogPosition } from './start.js';
import { Transactions } from './transactions.js';

/** People give servers small ids, so those that are derived keep to the upper half. */
const DERIVED_IDS = 2 ** 31;

export const readBinlog: Source<SourceConfig> = async function* (config, context) {
  const { signal } = context;
  const stored = context.position ? (JSON.parse(context.position) as BinlogPosition) : undefined;
  const connection = await connectToMysql(config, signal);
  let position: string;
  try {
    // Later on, a table that was dropped may still have changes to be read.
    if (!stored) await checkTables(connection, config.tables ?? []);
    position = JSON.stringify(await findStart(connection, stored));
  } finally {
    connection.close();
  }
  yield { records: [], position };

  const serverId = config.serverId ?? DERIVED_IDS + (crc32(context.id) % DERIVED_IDS);
  while (!signal.aborted) {
    // A paused socket would never see its end, so the sockets are destroyed however the run ends.
    const sockets = new AbortController();
    const options = await mysqlOptions(config, sockets.signal);
    const scope = { database: options.database ?? '', tables: config.tables };
    const transactions = new Transactions(scope, JSON.parse(position) as BinlogPosition);
    try {
      for await (const batch of replicate(options, serverId, transactions, signal)) {
        if (batch.position !== position) yield batch;
        position = batch.position;
      }
    } catch (error) {
      throw blamed(error);
    } finally {
      sockets.abort();
    }
  }
};
