import { field, z } from '../../../index.js';

/** Twice what a mesh takes in one request by default. */
const BODY_BYTES_MAX = 32 * 1024 * 1024;

export const httpUrl = field.url('http', 'https');

export const timeoutMs = (byDefault: number) => field.integer(1, 3_600_000).default(byDefault);

/** The settings of every source that listens. */
export const listenerConfig = z.strictObject({
  host: field.text.default('127.0.0.1'),
  port: field.port,
  path: z.string().startsWith('/').default('/'),
  maxBodyBytes: field.integer(1, BODY_BYTES_MAX).default(1024 * 1024),
  /** Requests that are open at once. Past it: 429. */
  maxRequests: field.integer(1).default(1000),
  /** How long a sender waits for the mesh. Past it: 503. */
  timeoutMs: timeoutMs(10_000),
});

export type ListenerConfig = z.output<typeof listenerConfig>;
