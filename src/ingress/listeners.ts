import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { type AddressInfo, createServer, type Server, type Socket } from 'node:net';
import type { FastifyRequest } from 'fastify';
import { ignore } from '../model/async.js';
import { MeshError, messageOf } from '../model/errors.js';
import type { Logger } from '../model/logger.js';
import { isAdminPath } from './authentication.js';
import type { App } from './routing.js';

const WARNING_INTERVAL_MS = 60_000;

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

export interface ListenerOptions extends Ports {
  readonly host: string;
  readonly limits: { readonly connections: number };
  readonly logger: Logger;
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
  readonly #options: ListenerOptions;
  readonly #further: Server[] = [];
  /** The HTTP server knows nothing of those that have been upgraded, or are in a TLS handshake. */
  readonly #sockets = new Set<Socket>();
  readonly #adapters: Adapters;
  #ports: Ports;
  #warnedAtMs = -Infinity;

  constructor(app: App, options: ListenerOptions, adapters: Adapters) {
    this.#app = app;
    this.#options = options;
    this.#adapters = adapters;
    this.#ports = options;
    app.server.on('connection', (socket) => this.#admit(socket));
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
    const main = await this.#listenFirst(port).catch((error: unknown) => {
      throw this.#cannotListen(port, '--port', error);
    });
    return (this.#ports = {
      port: main,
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

  #admit(socket: Socket): boolean {
    const { limits, logger } = this.#options;
    if (this.#sockets.size < limits.connections) {
      this.#sockets.add(socket);
      socket.once('close', () => this.#sockets.delete(socket));
      return true;
    }
    socket.destroy();
    if (performance.now() - this.#warnedAtMs > WARNING_INTERVAL_MS) {
      this.#warnedAtMs = performance.now();
      logger.warn({ max: limits.connections }, 'at runtime.limits.connections; closing new ones');
    }
    return false;
  }

  /**
   * Given `localhost`, Fastify would serve its other addresses from servers of their own, which
   * would miss the limit, the cut-off and a renewed certificate.
   */
  async #listenFirst(wanted: number): Promise<number> {
    const { host } = this.#options;
    const [first, ...others] = host === 'localhost' ? await lookup(host, { all: true }) : [];
    await this.#app.listen({ host: first?.address ?? host, port: wanted });
    const { port } = this.#app.server.address() as AddressInfo;
    // A machine may name an address, such as ::1, that it does not have.
    for (const { address } of others) await this.#serve(address, port).catch(ignore);
    return port;
  }

  async #listenAlso(
    port: number | undefined,
    flag: string,
    adapter?: Adapter,
  ): Promise<number | undefined> {
    if (port === undefined) return undefined;
    return this.#serve(this.#options.host, port, adapter).catch((error: unknown) => {
      throw this.#cannotListen(port, flag, error);
    });
  }

  async #serve(host: string, port: number, adapter?: Adapter): Promise<number> {
    const server = createServer({ allowHalfOpen: true, noDelay: true }, (socket) => {
      if (!adapter) this.#app.server.emit('connection', socket);
      else if (this.#admit(socket)) adapter.accept(socket);
    });
    await once(server.listen(port, host), 'listening');
    this.#further.push(server);
    return (server.address() as AddressInfo).port;
  }

  #cannotListen(port: number, flag: string, error: unknown): MeshError {
    const isInUse = error instanceof Error && 'code' in error && error.code === 'EADDRINUSE';
    const cause = isInUse
      ? `the port is in use; stop what uses it, or choose another ${flag}`
      : messageOf(error);
    return new MeshError(
      'CANNOT_LISTEN',
      `cannot listen on ${this.#options.host}:${port}: ${cause}`,
    );
  }
}
