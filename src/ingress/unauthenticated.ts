import type { Socket } from 'node:net';

/** As gRPC spells it. A TLS socket and the one under it have this in common. */
export const peerOf = ({ remoteAddress = '', remotePort = 0 }: Socket): string =>
  `${remoteAddress}:${remotePort}`;

/**
 * Connections that have not yet shown a good credential. At a limit, the oldest makes room for a
 * new one. An honest caller is a stranger only for a moment, so the silent ones cannot keep it out.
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
