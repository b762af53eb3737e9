import { field, z } from '../../index.js';
import { httpUrl, timeoutMs } from '../common/web/settings.js';

export const sinkConfig = z
  .strictObject({
    url: httpUrl.optional(),
    token: field.text.optional(),
    /** A server to run, and to talk to over its standard input and output. */
    command: field.text.optional(),
    args: field.list.optional(),
    /** The names of the worker's variables that the command gets, besides PATH and the like. */
    env: field.list.optional(),
    tool: field.text,
    resultTopic: field.text.optional(),
    timeoutMs: timeoutMs(60_000),
  })
  .refine(({ url, command }) => (url === undefined) !== (command === undefined), {
    path: ['url'],
    error: 'give either url or command',
  });

export type SinkConfig = z.output<typeof sinkConfig>;
