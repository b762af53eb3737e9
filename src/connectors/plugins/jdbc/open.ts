import { isPostgres } from './server.js';
import type { SqlTable, TableConfig } from './table.js';

/** Loads only the driver that the URL calls for. */
export async function openTable(config: TableConfig, signal: AbortSignal): Promise<SqlTable> {
  return isPostgres(config)
    ? (await import('./postgres/table.js')).openPostgresTable(config, signal)
    : (await import('./mysql/table.js')).openMysqlTable(config, signal);
}
