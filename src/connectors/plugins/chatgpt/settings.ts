import { field, z } from '../../index.js';
import { httpUrl, timeoutMs } from '../common/web/settings.js';
import { template } from '../common/web/template.js';

export const sinkConfig = z.strictObject({
  url: httpUrl.default('https://api.openai.com/v1'),
  /** A local server may need none. */
  apiKey: field.text.optional(),
  model: field.text,
  /** It is no template, so that no event can put text into the system prompt. */
  system: field.text.optional(),
  prompt: template.default('{{data}}'),
  maxTokens: field.integer(1).optional(),
  resultTopic: field.text.optional(),
  timeoutMs: timeoutMs(120_000),
});

export type SinkConfig = z.output<typeof sinkConfig>;
