import { readFile } from 'node:fs/promises';
import { BadSetting, field, z } from '../../index.js';
import { urlPartsOf } from '../common/url.js';

export const CONNECT_TIMEOUT_MS = 10_000;
export const QUERY_TIMEOUT_MS = 60_000;

export type DatabaseConfig = z.output<z.ZodObject<ReturnType<typeof serverSettings>>>;

export function serverSettings(...schemes: string[]) {
  const url = field
    .url(...schemes)
    .regex(/^\w+:\/\/[^/]+\/[^/]+$/, 'must name a host and a database')
    // The drivers' own parameters can name local files and sockets.
    .regex(/^[^?#]*$/, 'must have no parameters; use the settings user, password, tls and tlsCa');
  return {
    url: z.preprocess((given) => (typeof given === 'string' ? withoutJdbc(given) : given), url),
    user: field.text.optional(),
    password: field.text.optional(),
    tls: field.flag.default(false),
    /** A PEM file of the authorities to trust, in place of Node's. It implies `tls`. */
    tlsCa: field.text.optional(),
  };
}

const withoutJdbc = (url: string) => url.replace(/^jdbc:/, '');

export const isPostgres = ({ url }: DatabaseConfig) => /^postgres/i.test(url);

/** Every option is explicit, so that no driver takes one from the worker's environment. */
export async function addressOf(config: DatabaseConfig, defaultPort: number) {
  const { host, port, path, user, password } = urlPartsOf(config.url);
  if (!config.user && !user) throw new BadSetting('user', 'no user is named');
  return {
    host,
    port: port || defaultPort,
    database: path,
    user: config.user ?? user,
    password: config.password ?? password,
    tls: await tlsOf(config),
  };
}

async function tlsOf({ tls, tlsCa }: DatabaseConfig): Promise<{ ca?: string } | undefined> {
  if (tlsCa === undefined) return tls ? {} : undefined;
  try {
    return { ca: await readFile(tlsCa, 'utf8') };
  } catch (error) {
    throw new BadSetting('tlsCa', error);
  }
}
