import { type Channel, connect, credentials } from 'amqplib';
import { ignore, settlesWithin } from '../../../lib/async.js';
import { systemClock } from '../../../lib/clock.js';
import { messageOf } from '../../../lib/errors.js';
import { BadSetting } from '../../index.js';
import { urlPartsOf } from '../common/url.js';
import type { AmqpConfig } from './settings.js';

const CONNECT_TIMEOUT_MS = 15_000;
/** For a server that sends heartbeats and no answer, as under a memory or disk alarm. */
const ANSWER_TIMEOUT_MS = 30_000;
const CLOSE_TIMEOUT_MS = 1000;
const HEARTBEAT_SECONDS = 10;
const ACCESS_REFUSED = 403;
const NOT_FOUND = 404;

/**
 * Opens one connection, which is never renewed. The signal aborts only the opening. After that the
 * caller closes it, since acks may be pending.
 */
export async function openConnection(config: AmqpConfig, id: string, signal: AbortSignal) {
  signal.throwIfAborted();
  const { user, password } = urlPartsOf(config.url);
  const url = new URL(config.url);
  if (!url.searchParams.has('heartbeat'))
    url.searchParams.set('heartbeat', String(HEARTBEAT_SECONDS));
  const socket = new AbortController();
  const options = {
    credentials: credentials.plain(user || 'guest', config.password ?? (password || 'guest')),
    clientProperties: { connection_name: `actormesh ${id}` },
    noDelay: true,
    timeout: CONNECT_TIMEOUT_MS,
    signal: socket.signal,
  };
  const abandon = () => socket.abort();
  signal.addEventListener('abort', abandon);
  const model = await connect(url.href, options)
    .catch(blameHandshake)
    .finally(() => signal.removeEventListener('abort', abandon));
  let blockedBy: string | undefined;
  model
    // Each is followed by 'close', which has the error too.
    .on('error', ignore)
    .on('blocked', (reason) => (blockedBy = reason))
    .on('unblocked', () => (blockedBy = undefined));
  return { model, inTime, close };

  /** Like the request, but it cannot wait for ever. */
  async function inTime<T>(request: Promise<T>): Promise<T> {
    if (await settlesWithin(systemClock, ANSWER_TIMEOUT_MS, request)) return request;
    throw new Error(
      blockedBy ? `RabbitMQ blocks publishers: ${blockedBy}` : 'RabbitMQ did not answer',
    );
  }

  /** The channel goes first, or the acks that it has buffered would be dropped. */
  async function close(channel?: Channel): Promise<void> {
    const inOrder = async () => {
      await channel?.close().catch(ignore);
      await model.close();
    };
    await settlesWithin(systemClock, CLOSE_TIMEOUT_MS, inOrder());
    socket.abort();
  }
}

/** The driver gives the handshake's errors no code. */
function blameHandshake(error: unknown): never {
  if (messageOf(error).includes('ACCESS-REFUSED')) throw new BadSetting(['url', 'password'], error);
  if (messageOf(error).startsWith('Expected ConnectionOpenOk'))
    throw new BadSetting('url', 'its virtual host is missing, down or closed to this user');
  throw error;
}

/** Names the setting, if the error says that what it names is missing or forbidden. */
export function blamed(setting: string, error: unknown): unknown {
  const { code } = error as { code?: unknown };
  return code === NOT_FOUND || code === ACCESS_REFUSED ? new BadSetting(setting, error) : error;
}
