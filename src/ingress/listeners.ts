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
  /** Where EventMesh's TCP protocol and its gRPC services are, if anywhere. */
  readonly tcpPort?: number;
  readonly grpcPort?: number;
}

/** A protocol that has a port to itself. */
export interface Adapter {
  accept(socket: Socket): void;
  /** Asks its connections to finish what is under way, and close. */
  stop(): void;
}

export interface Adapters {
  readonly tcp?: Adapter;
  readonly grpc?: Adapter;
}

/** The ports of one node. The further ones hand their connections to its HTTP server, or an adapter. */
export class Listeners {
  readonly #app: App;
  readonly #host: string;
  readonly #further: Server[] = [];
  /** The HTTP server knows nothing of those that have been upgraded, or are in a TLS handshake. */
  readonly #sockets = new Set<Socket>();
  readonly #adapters: Adapters;
  #ports: Ports;

  constructor(app: App, host: string, ports: Ports, adapters: Adapters) {
    this.#app = app;
    this.#host = host;
    this.#adapters = adapters;
    this.#ports = ports;
    app.server.on('connection', (socket) => this.#track(socket));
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
    const { port, adminPort, wsPort, tcpPort, grpcPort } = this.#ports;
    await this.#app.listen({ host: this.#host, port }).catch((error: unknown) => {
      throw this.#cannotListen(port, '--port', error);
    });
    return (this.#ports = {
      port: (this.#app.server.address() as AddressInfo).port,
      adminPort: await this.#listenAlso(adminPort, '--admin-port'),
      wsPort: await this.#listenAlso(wsPort, '--ws-port'),
      tcpPort: await this.#listenAlso(tcpPort, '--tcp-port', this.#adapters.tcp),
      grpcPort: await this.#listenAlso(grpcPort, '--grpc-port', this.#adapters.grpc),
    });
  }

  /** Resolves once the further ports' connections have ended. */
  async close(): Promise<void> {
    const closed = this.#further.map((server) => once(server.close(), 'close'));
    this.#adapters.tcp?.stop();
    this.#adapters.grpc?.stop();
    await Promise.all(closed);
  }

  cutOff(): void {
    for (const socket of this.#sockets) socket.destroy();
    for (const client of this.#app.websocketServer.clients) client.terminate();
  }

  #track(socket: Socket): void {
    this.#sockets.add(socket);
    socket.once('close', () => this.#sockets.delete(socket));
  }

  async #listenAlso(
    port: number | undefined,
    flag: string,
    adapter?: Adapter,
  ): Promise<number | undefined> {
    if (port === undefined) return undefined;
    const server = createServer({ allowHalfOpen: true, noDelay: true }, (socket) => {
      if (!adapter) return void this.#app.server.emit('connection', socket);
      this.#track(socket);
      adapter.accept(socket);
    });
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
