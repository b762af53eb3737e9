import { once } from 'node:events';
import { type AddressInfo, createServer, type Server, type Socket } from 'node:net';
import type { FastifyRequest } from 'fastify';
import { MeshError, messageOf } from '../model/errors.js';
import { isAdminPath } from './authentication.js';
import type { App } from './routing.js';

export interface Ports {
  readonly port: number;
  /** If set, the admin routes, the metrics and the console are served only here. */
  readonly adminPort?: number;
  /** One more port for the same traffic, where EventMesh's WebSocket clients expect one. */
  readonly wsPort?: number;
}

/** The ports of one HTTP server. The further ones hand their connections to it. */
export class Listeners {
  readonly #app: App;
  readonly #host: string;
  readonly #further: Server[] = [];
  /** The HTTP server knows nothing of those that have been upgraded, or are in a TLS handshake. */
  readonly #sockets = new Set<Socket>();
  #ports: Ports;

  constructor(app: App, host: string, { port, adminPort, wsPort }: Ports) {
    this.#app = app;
    this.#host = host;
    app.server.on('connection', (socket) => {
      this.#sockets.add(socket);
      socket.once('close', () => this.#sockets.delete(socket));
    });
    this.#ports = { port, adminPort, wsPort };
  }

  /** Whether a request is for a route that the port at which it came in does not have. */
  isMisplaced({ socket, routeOptions, url: given }: FastifyRequest): boolean {
    const { adminPort } = this.#ports;
    if (adminPort === undefined || socket.localPort === adminPort) return false;
    const url = routeOptions.url ?? given;
    return isAdminPath(url) || url.startsWith('/console');
  }

  /** Resolves to the ports that were bound. */
  async listen(): Promise<Ports> {
    const { port, adminPort, wsPort } = this.#ports;
    await this.#app.listen({ host: this.#host, port }).catch((error: unknown) => {
      throw this.#cannotListen(port, '--port', error);
    });
    return (this.#ports = {
      port: (this.#app.server.address() as AddressInfo).port,
      adminPort: await this.#listenAlso(adminPort, '--admin-port'),
      wsPort: await this.#listenAlso(wsPort, '--ws-port'),
    });
  }

  /** Resolves once the further ports' connections have ended. */
  async close(): Promise<void> {
    await Promise.all(this.#further.map((server) => once(server.close(), 'close')));
  }

  cutOff(): void {
    for (const socket of this.#sockets) socket.destroy();
    for (const client of this.#app.websocketServer.clients) client.terminate();
  }

  async #listenAlso(port: number | undefined, flag: string): Promise<number | undefined> {
    if (port === undefined) return undefined;
    const server = createServer({ allowHalfOpen: true, noDelay: true }, (socket) =>
      this.#app.server.emit('connection', socket),
    );
    await once(server.listen(port, this.#host), 'listening').catch((error: unknown) => {
      throw this.#cannotListen(port, flag, error);
    });
    this.#further.push(server);
    return (server.address() as AddressInfo).port;
  }

  #cannotListen(port: number, flag: string, error: unknown): MeshError {
    const isInUse = error instanceof Error && 'code' in error && error.code === 'EADDRINUSE';
    const cause = isInUse
      ? `the port is in use; stop what uses it, or choose another ${flag}`
      : messageOf(error);
    return new MeshError('CANNOT_LISTEN', `cannot listen on ${this.#host}:${port}: ${cause}`);
  }
}
