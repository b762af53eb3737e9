import { readFile } from 'node:fs/promises';
import { createConnection, type Socket } from 'node:net';
import { checkServerIdentity, type PeerCertificate, type TLSSocket } from 'node:tls';
import { type ConnectionOptions, credsAuthenticator, type NatsConnection } from 'nats';
import { NatsConnectionImpl, setTransportFactory } from 'nats/lib/src/nats-base-client.js';
import { NodeTransport, nodeResolveHost } from 'nats/lib/src/node_transport.js';
import { sleep, systemClock as clock } from '../../lib/clock.js';
import { messageOf } from '../../lib/errors.js';
import type { Logger } from '../../lib/logger.js';
import { MeshError } from '../../model/errors.js';
import { type NatsSettings, splitCredentials } from './settings.js';

const RETRY_MS = 250;
const RECONNECT_MS = 100;
/** What the client or the system says while a server, its name or its network is not up yet. */
const AWAY = /refused|timed?out|ENOTFOUND|EAI_AGAIN|ECONNRESET|EPIPE|UNREACH|EADDRNOTAVAIL/i;
const LOCALHOST_ADDRESSES = ['127.0.0.1', '::1'];

/**
 * The library's transport does not let go of a link that has gone silent. A dial that timed out
 * keeps its socket, which holds the process open, and whose later end is taken for that of the
 * connection in use. And a stale connection is closed only after a flush, which may never come.
 */
class Transport extends NodeTransport {
  #socket: Socket | undefined;
  #host = '';

  override dial({ hostname, port }: { hostname: string; port: number }): Promise<Socket> {
    this.#host = hostname;
    const socket = (this.#socket = createConnection({ host: hostname, port, noDelay: true }));
    return new Promise((resolve, reject) => {
      socket.once('connect', () => resolve(socket));
      socket.once('error', reject);
      socket.once('close', () => reject(new Error('the dial was given up')));
    });
  }

  /** The library gives TLS no host for an IP address, so Node would look for "localhost". */
  override startTLS(): Promise<TLSSocket> {
    const host = this.tlsName || this.#host;
    const tls = {
      ...this.options.tls,
      checkServerIdentity: (_: string, certificate: PeerCertificate) =>
        LOCALHOST_ADDRESSES.includes(host) && !checkServerIdentity('localhost', certificate)
          ? undefined
          : checkServerIdentity(host, certificate),
    };
    this.options = { ...this.options, tls };
    return super.startTLS();
  }

  override close(error?: Error): Promise<void> {
    if (!this.connected) this.#socket?.destroy();
    return super.close(error);
  }

  override disconnect(): void {
    void this.close();
  }
}

/** The library's `connect`, over that transport. It keeps trying while NATS may be starting too. */
export async function dial(
  settings: NatsSettings,
  logger: Logger,
  deadlineMs: number,
): Promise<NatsConnection> {
  let connection: NatsConnection | undefined;
  const reconnectDelayHandler = () => reconnectDelayMs(connection);
  const options = { ...(await toOptions(settings)), reconnectDelayHandler };
  const servers = [options.servers].flat().join(', ');
  setTransportFactory({ factory: () => new Transport(), dnsResolveFn: nodeResolveHost });
  for (let tries = 1; ; tries++) {
    try {
      return (connection = await NatsConnectionImpl.connect(options));
    } catch (error) {
      const cause = messageOf(error);
      if (!AWAY.test(cause) || clock.now() >= deadlineMs)
        throw new MeshError('CANNOT_JOIN', `cannot connect to NATS at ${servers}: ${cause}`);
      if (tries === 1) logger.info({ servers }, 'waiting for NATS');
      await sleep(clock, RETRY_MS);
    }
  }
}

/**
 * The library dials a server again only once the wall clock has passed its last dial, so after the
 * time was set back it would stay away for as long. It asks for this delay before each look.
 */
function reconnectDelayMs(connection: NatsConnection | undefined): number {
  const known = connection instanceof NatsConnectionImpl ? connection.protocol.servers : undefined;
  for (const server of known?.getServers() ?? [])
    server.lastConnect = Math.min(server.lastConnect, clock.wallMs());
  return RECONNECT_MS * (1 + clock.random() / 2);
}

async function toOptions(settings: NatsSettings): Promise<ConnectionOptions> {
  const { servers, user, password, token } = splitCredentials(settings);
  const { credentialsFile, tls } = settings;
  const wantsTls =
    Object.values(tls).some(Boolean) || settings.servers.some((url) => url.startsWith('tls:'));
  const credentials =
    credentialsFile === undefined
      ? undefined
      : await readFile(credentialsFile).catch((error: unknown) => {
          throw new MeshError(
            'INVALID_CONFIG',
            `cannot read storage.nats.credentialsFile: ${messageOf(error)}`,
          );
        });
  return {
    servers,
    name: 'actormesh',
    user,
    pass: password,
    token,
    ...(credentials && { authenticator: credsAuthenticator(credentials) }),
    ...(wantsTls && { tls }),
    // By default the client gives up for good after ten tries, and notices a dead link in minutes.
    maxReconnectAttempts: -1,
    pingInterval: 1000,
    maxPingOut: 3,
    timeout: 2000,
  };
}
