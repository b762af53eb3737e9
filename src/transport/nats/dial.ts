import { createConnection, type Socket } from 'node:net';
import type { ConnectionOptions, NatsConnection } from 'nats';
import { NatsConnectionImpl, setTransportFactory } from 'nats/lib/src/nats-base-client.js';
import { NodeTransport, nodeResolveHost } from 'nats/lib/src/node_transport.js';

/**
 * The library's transport does not let go of a link that has gone silent. A dial that timed out
 * keeps its socket, which holds the process open, and whose later end is taken for that of the
 * connection in use. And a stale connection is closed only after a flush, which may never come.
 */
class Transport extends NodeTransport {
  #socket: Socket | undefined;

  override dial({ hostname, port }: { hostname: string; port: number }): Promise<Socket> {
    const socket = (this.#socket = createConnection({ host: hostname, port, noDelay: true }));
    return new Promise((resolve, reject) => {
      socket.once('connect', () => resolve(socket));
      socket.once('error', reject);
      socket.once('close', () => reject(new Error('the dial was given up')));
    });
  }

  override close(error?: Error): Promise<void> {
    if (!this.connected) this.#socket?.destroy();
    return super.close(error);
  }

  override disconnect(): void {
    void this.close();
  }
}

/** The library's `connect`, over that transport. */
export function dial(options: ConnectionOptions): Promise<NatsConnection> {
  setTransportFactory({ factory: () => new Transport(), dnsResolveFn: nodeResolveHost });
  return NatsConnectionImpl.connect(options);
}
