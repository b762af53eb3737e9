import { field, z } from '../../index.js';

export const sourceConfig = z.strictObject({
  path: field.text,
  /** By default, what the name's extension says. */
  format: z.enum(['jsonl', 'csv', 'text']).optional(),
  /** The field or column that is the key. By default all records have one key, and so one order. */
  key: field.text.optional(),
  type: field.text.optional(),
  /** By default, whichever of comma, semicolon, tab and bar the header has. */
  delimiter: field.text.optional(),
  /** Whether a CSV file's first row names its columns. By default the file must make that plain. */
  header: field.flag.optional(),
  /** The names of a CSV file's columns, if it has no header or to replace that. */
  columns: field.list.optional(),
  /** Lines above the header, such as a title. */
  skipLines: field.integer(0, 1000).default(0),
  /** How long a last line without an end must stay as it is, to count as whole. */
  settleMs: field.integer(0).default(2000),
  pollMs: field.integer(1).default(200),
});

export const sinkConfig = z.strictObject({ path: field.text });

export type SourceConfig = z.output<typeof sourceConfig>;
export type SinkConfig = z.output<typeof sinkConfig>;
