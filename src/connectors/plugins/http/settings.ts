import { isLoopback } from '../../../security/hosts.js';
import { field, z } from '../../index.js';
import { httpUrl, listenerConfig, timeoutMs } from '../common/web/settings.js';

export const sourceConfig = listenerConfig
  .extend({
    /** Requests must be signed with it, by Standard Webhooks unless `signatureHeader` is set. */
    secret: field.text.optional(),
    /** Beyond loopback, lets anyone publish without a `secret`. */
    open: field.flag.default(false),
    /** Without a `secret`, the names that `Host` may have besides addresses and localhost. */
    allowedHosts: field.list.optional(),
    /** Where the HMAC-SHA256 of the body is, in hex, as GitHub sends it. */
    signatureHeader: field.text.optional(),
    /** Where a plain webhook's id is. By default, the usual headers are tried. */
    idHeader: field.text.optional(),
    /** Where a plain webhook's type is. */
    typeHeader: field.text.optional(),
  })
  .refine(({ secret, signatureHeader }) => secret !== undefined || signatureHeader === undefined, {
    path: ['secret'],
    error: 'is required with signatureHeader',
  })
  .refine(({ host, secret, open }) => isLoopback(host) || secret !== undefined || open, {
    path: ['host'],
    error: 'is beyond loopback, so set a secret, or open: true to let anyone publish',
  });

export const sinkConfig = z.strictObject({
  url: httpUrl,
  format: z.enum(['structured', 'binary']).default('structured'),
  /** Signs by Standard Webhooks. */
  secret: field.text.optional(),
  token: field.text.optional(),
  timeoutMs: timeoutMs(15_000),
});

export type SourceConfig = z.output<typeof sourceConfig>;
export type SinkConfig = z.output<typeof sinkConfig>;
