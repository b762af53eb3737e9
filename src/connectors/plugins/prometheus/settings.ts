import { field, z } from '../../index.js';
import { httpUrl, timeoutMs } from '../common/web/settings.js';

export const sourceConfig = z.strictObject({
  url: httpUrl,
  token: field.text.optional(),
  /** Only the metrics whose names start with one of these. By default, all. */
  prefixes: field.list.optional(),
  intervalMs: field.integer(10).default(15_000),
  timeoutMs: timeoutMs(10_000),
});

export type SourceConfig = z.output<typeof sourceConfig>;
