import { hash } from 'node:crypto';
import { z } from '../../index.js';

export const positionSchema = z.object({
  /** How many files came before it. */
  file: z.int(),
  inode: z.string(),
  /** Tells the file from a later one that was given its inode. */
  bornMs: z.number().optional(),
  modifiedMs: z.number(),
  /** Where the file's content starts, after the NULs of a hole. */
  start: z.int().optional(),
  offset: z.int(),
  /** The checksum of the KiB before the offset. It rules out most other files at little cost. */
  mark: z.string(),
  /** The digest of all from the start to the offset. Version 0.1 stored none. */
  digest: z.string().optional(),
  /** The row at the offset has no line end yet, and has been published as it was. */
  unended: z.object({ length: z.int(), mark: z.string() }).optional(),
  /** What a CSV file's header said, for the rows that come without one after a rotation. */
  table: z
    .object({ delimiter: z.string(), isSpaced: z.boolean(), names: z.array(z.string()) })
    .optional(),
});

export type FilePosition = z.output<typeof positionSchema>;
export type CsvLayout = NonNullable<FilePosition['table']>;

export const checksumOf = (bytes: Buffer) => hash('sha256', bytes).slice(0, 16);

export const isAtStart = ({ start = 0, offset }: FilePosition) => offset === start;
