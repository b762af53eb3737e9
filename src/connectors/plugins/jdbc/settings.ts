import { field, z } from '../../index.js';
import { serverSettings } from './server.js';

const tableSettings = {
  ...serverSettings('postgresql', 'postgres', 'mysql', 'mariadb'),
  /** By default, PostgreSQL's search path or MySQL's database. */
  schema: field.text.optional(),
  table: field.text,
};

export const sourceConfig = z.strictObject({
  ...tableSettings,
  /** Its value rises with each row that is to be read. */
  column: field.text,
  /** Columns that tell rows apart and are never null. By default, the primary key. */
  key: field.list.optional(),
  /** In which a column of times without a zone is written. By default, the server's. */
  timeZone: field.text.optional(),
  /** The longest that a row takes to commit once it has its value. Open transactions are then not listed. */
  commitWithinMs: field.integer(0, 86_400_000).optional(),
  pollMs: field.integer(1, 3_600_000).default(1000),
  pageRows: field.integer(1, 10_000).default(500),
});

export const sinkConfig = z.strictObject({
  ...tableSettings,
  unknownFields: z.enum(['refuse', 'ignore']).default('refuse'),
});

export type SourceConfig = z.output<typeof sourceConfig>;
export type SinkConfig = z.output<typeof sinkConfig>;
