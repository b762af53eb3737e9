import {
  type SqlColumn,
  type SqlTable,
  type TableConfig,
  type TransactionMonitor,
  unsafe,
} from '../table.js';
import { errnoOf, type MysqlConnection } from './connection.js';

// A statement takes NOW() as it starts, and an AUTO_INCREMENT value as it runs. Once it has ended
// its rows are in the table, where READ UNCOMMITTED shows them, also those of a prepared transaction.
// INNODB_TRX is of no use for this: it is a copy that stays stale for as long as it is read often.

const NEEDS_PRIVILEGE = 1227;
const LIST = 'SHOW PROCESSLIST';
/** InnoDB shows uncommitted rows, and the others have no transactions. */
const ENGINES = /^(?:InnoDB|MyISAM|MRG_MyISAM|Aria|MEMORY)$/i;
const IDLE = /^(?:Sleep|Daemon|Binlog Dump)/;

interface Thread {
  readonly Id: string;
  readonly User: string;
  readonly Command: string;
  /** In whole seconds. */
  readonly Time: number | null;
  readonly Info: string | null;
}

export function mysqlMonitor(
  connection: MysqlConnection,
  table: SqlTable,
  config: TableConfig,
  column: SqlColumn,
): TransactionMonitor {
  let lists = 0;
  return {
    async check() {
      // Without the privilege this fails, whereas the list of threads is just shorter.
      await connection
        .query('SELECT COUNT(*) FROM information_schema.INNODB_TRX')
        .catch((error: unknown) => {
          if (errnoOf(error) !== NEEDS_PRIVILEGE) throw error;
          const reason = "it cannot see other users' running statements";
          throw unsafe('user', reason, 'Run GRANT PROCESS ON *.* for it');
        });

      const [server] = await connection.query<{ isReadOnly: unknown }>(
        'SELECT @@read_only OR @@innodb_read_only AS isReadOnly',
      );
      const applies = ({ User, Command }: Thread) => User === 'system user' && Command !== 'Daemon';
      if (Number(server?.isReadOnly) || (await connection.query<Thread>(LIST)).some(applies)) {
        const reason =
          "the server is a replica or is read-only, and does not show the writers' open transactions";
        throw unsafe('url', reason, 'Name the primary');
      }

      const [[engine] = []] = (await connection.execute(
        `SELECT IFNULL(ENGINE, '') FROM information_schema.TABLES
         WHERE TABLE_SCHEMA = IFNULL(?, DATABASE()) AND TABLE_NAME = ?`,
        [config.schema ?? null, config.table],
      )) as string[][];
      if (engine && !ENGINES.test(engine))
        throw unsafe('table', `${engine} does not show uncommitted rows`, 'Follow an InnoDB table');
      return { isSerial: column.isAutoIncrement ?? false };
    },

    async list() {
      const threads = await connection.query<Thread>(LIST);
      lists += 1;
      return threads
        .filter(({ Command, Info }) => !IDLE.test(Command) && Info !== LIST)
        .map(({ Id, Time }) => ({
          // A statement has no id, so only its age tells it from the connection's next.
          id: `${lists}/${Id}`,
          name: `the statement of connection ${Id}`,
          ageMs: 1000 * (Math.max(0, Time ?? 0) + 1),
        }));
    },

    async readUncommitted(request) {
      await connection.query('SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED');
      const rows = await table.readPage({ ...request, columns: request.order });
      await connection.query('SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED');
      return rows.map(({ sortKey }) => sortKey);
    },
  };
}
