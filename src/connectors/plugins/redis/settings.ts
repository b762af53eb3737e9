import { field, z } from '../../index.js';

const redisConfig = z.strictObject({
  url: field.url('redis', 'rediss'),
  /** In the place of the URL's, and with no need to escape it. */
  password: field.text.optional(),
  stream: field.text,
});

export const sourceConfig = redisConfig.extend({
  /** Where the very first run starts. */
  from: z.enum(['earliest', 'latest']).default('earliest'),
  /** The field that holds the message. By default the data is an object of all fields. */
  field: field.text.optional(),
  /** The field that is the key. By default all entries have one key, and so one order. */
  key: field.text.optional(),
});

export const sinkConfig = redisConfig.extend({
  /** Trims the stream to about so many entries, read or not. */
  maxLength: field.integer(1).optional(),
});

export type RedisConfig = z.output<typeof redisConfig>;
export type SourceConfig = z.output<typeof sourceConfig>;
export type SinkConfig = z.output<typeof sinkConfig>;
