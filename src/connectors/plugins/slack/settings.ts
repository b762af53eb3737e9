import { field, z } from '../../index.js';
import { httpUrl, listenerConfig, timeoutMs } from '../common/web/settings.js';
import { template } from '../common/web/template.js';

export const sourceConfig = listenerConfig.extend({ signingSecret: field.text });

export const sinkConfig = z.strictObject({
  token: field.text,
  channel: field.text,
  text: template.default('{{data}}'),
  url: httpUrl.default('https://slack.com/api/'),
  timeoutMs: timeoutMs(15_000),
});

export type SourceConfig = z.output<typeof sourceConfig>;
export type SinkConfig = z.output<typeof sinkConfig>;
