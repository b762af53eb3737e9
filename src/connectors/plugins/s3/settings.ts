import { field, z } from '../../index.js';

const bucketConfig = z.strictObject({
  bucket: field.text,
  prefix: field.text.optional(),
  region: field.text.default('us-east-1'),
  /** For a store other than Amazon's. The bucket then goes into the path. */
  endpoint: field.url('http', 'https').optional(),
  accessKeyId: field.text.optional(),
  secretAccessKey: field.text.optional(),
  sessionToken: field.text.optional(),
  /** In the place of those three, whatever the SDK finds on the worker's machine. */
  workerCredentials: field.flag.default(false),
});

function hasOneIdentity(config: BucketConfig): boolean {
  const { accessKeyId, secretAccessKey, sessionToken, workerCredentials } = config;
  if (workerCredentials) return !(accessKeyId ?? secretAccessKey ?? sessionToken);
  return Boolean(accessKeyId && secretAccessKey);
}

const NO_IDENTITY = {
  path: ['accessKeyId'],
  error: 'give either it and secretAccessKey, or in a config file workerCredentials',
};

export const sourceConfig = bucketConfig
  .extend({
    /** By default, what each key's extension says. */
    format: z.enum(['jsonl', 'text', 'object']).optional(),
    /** `key` is for keys that rise, and saves listing the old ones again. */
    order: z.enum(['time', 'key']).default('time'),
    /** Older objects are left out. */
    since: z.iso.datetime({ offset: true }).optional(),
    /** How long objects stay in the list of those that are remembered one by one. */
    lateMs: field.integer(0).default(300_000),
    pollMs: field.integer(1).default(10_000),
  })
  .refine(hasOneIdentity, NO_IDENTITY);

export const sinkConfig = bucketConfig
  .extend({ gzip: field.flag.default(false) })
  .refine(hasOneIdentity, NO_IDENTITY);

export type BucketConfig = z.output<typeof bucketConfig>;
export type SourceConfig = z.output<typeof sourceConfig>;
export type SinkConfig = z.output<typeof sinkConfig>;
