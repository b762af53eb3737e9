import { field, z } from '../../index.js';

const bucketConfig = z.strictObject({
  bucket: field.text,
  prefix: field.text.optional(),
  region: field.text.default('us-east-1'),
  /** For a store other than Amazon's. The bucket then goes into the path. */
  endpoint: field.url('http', 'https').optional(),
  /** Without them, the SDK finds the worker's own. */
  accessKeyId: field.text.optional(),
  secretAccessKey: field.text.optional(),
  sessionToken: field.text.optional(),
});

export const sourceConfig = bucketConfig.extend({
  /** By default, what each key's extension says. */
  format: z.enum(['jsonl', 'text', 'object']).optional(),
  /** `key` is for keys that rise, and saves listing the old ones again. */
  order: z.enum(['time', 'key']).default('time'),
  /** Older objects are left out. */
  since: z.iso.datetime({ offset: true }).optional(),
  /** How long after its time an object may appear and be sure to be read. */
  lateMs: field.integer(0).default(300_000),
  pollMs: field.integer(1).default(10_000),
});

export const sinkConfig = bucketConfig.extend({ gzip: field.flag.default(false) });

export type BucketConfig = z.output<typeof bucketConfig>;
export type SourceConfig = z.output<typeof sourceConfig>;
export type SinkConfig = z.output<typeof sinkConfig>;
