import type { Socket } from 'node:net';

/** Address and port, as gRPC's `getPeer` gives them. A TLS socket and its TCP socket share it. */
export const peerOf = ({ remoteAddress = '', remotePort = 0 }: Socket): string =>
  `${remoteAddress}:${remotePort}`;

/**
 * Connections that have not yet shown a good credential. At a limit, the oldest makes room for a
 * new one. A real client authenticates at once, so idle connections cannot keep it out.
 */
export class UnauthenticatedConnections {
  readonly #byPeer = new Map<string, Socket>();

  add(socket: Socket): void {
    const peer = peerOf(socket);
    this.#byPeer.set(peer, socket);
    socket.once('close', () => this.#byPeer.get(peer) === socket && this.#byPeer.delete(peer));
  }

  identified(peer: string): void {
    this.#byPeer.delete(peer);
  }

  /** Returns the connection that it has closed, if there was one. */
  closeOldest(): Socket | undefined {
    const [oldest] = this.#byPeer;
    if (!oldest) return undefined;
    const [peer, socket] = oldest;
    this.#byPeer.delete(peer);
    return socket.destroy();
  }
}
