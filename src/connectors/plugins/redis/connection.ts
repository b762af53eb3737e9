import { isIP } from 'node:net';
import { Redis } from 'ioredis';
import { messageOf } from '../../../lib/errors.js';
import { BadSetting } from '../../index.js';
import { urlPartsOf } from '../common/url.js';
import type { RedisConfig } from './settings.js';

const TIMEOUT_MS = 15_000;

/** Opens one connection, which is never renewed, and which the signal ends. */
export async function openConnection(config: RedisConfig, signal: AbortSignal) {
  signal.throwIfAborted();
  /** The driver fails a command with "Connection is closed", and gives the cause in an event. */
  let failure: Error | undefined;
  const client = new Redis({
    ...addressOf(config),
    lazyConnect: true,
    retryStrategy: null,
    enableOfflineQueue: false,
    connectTimeout: TIMEOUT_MS,
    commandTimeout: TIMEOUT_MS,
    disconnectTimeout: 0,
  }).on('error', (error: Error) => (failure ??= error));
  const close = () => client.disconnect();

  async function run<T>(command: (client: Redis) => Promise<T>): Promise<T> {
    try {
      return await command(client);
    } catch (thrown) {
      const error = failure ?? thrown;
      const [code] = messageOf(error).split(' ', 1);
      if (code === 'WRONGPASS' || code === 'NOAUTH')
        throw new BadSetting(['url', 'password'], error);
      throw code === 'WRONGTYPE' ? new BadSetting('stream', error) : error;
    }
  }

  signal.addEventListener('abort', close);
  try {
    await run(() => client.connect());
    // When the URL's database does not exist, the driver goes on in the first one.
    if (failure) throw new BadSetting('url', failure);
    return { run, close };
  } catch (error) {
    close();
    throw error;
  }
}

/** The driver would take any of its options from a URL's query, a local socket's path among them. */
function addressOf(config: RedisConfig) {
  const { host, port, path, user, password } = urlPartsOf(config.url);
  if (!/^\d*$/.test(path)) throw new BadSetting('url', 'its path must be the number of a database');
  const isSecure = new URL(config.url).protocol === 'rediss:';
  return {
    host,
    port: port || 6379,
    db: Number(path),
    username: user,
    password: config.password ?? password,
    tls: isSecure ? { servername: isIP(host) ? undefined : host } : undefined,
  };
}
