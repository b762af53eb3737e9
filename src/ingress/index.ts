import type { AddressInfo } from 'node:net';
import swagger from '@fastify/swagger';
import websocket from '@fastify/websocket';
import Fastify, { type FastifyBaseLogger } from 'fastify';
import { jsonSchemaTransform, type ZodTypeProvider } from 'fastify-type-provider-zod';
import type { z } from 'zod';
import type { Mesh } from '../mesh/index.js';
import { MeshError, messageOf } from '../model/errors.js';
import { causeOf } from '../model/logger.js';
import { validate } from '../model/validate.js';
import { adminRoutes } from './admin/routes.js';
import {
  answerBadHttp,
  answerFailure,
  answerUnrouted,
  HEADER_BYTES_MAX,
  refuseUnknownRoutes,
  REQUEST_TIMEOUT_MS,
} from './failures.js';
import { consumeRoutes } from './http/consume.js';
import { healthRoutes } from './http/health.js';
import { litePollRoutes, litePublishRoutes } from './http/lite.js';
import { publishRoutes } from './http/publish.js';
import { requestReplyRoutes } from './http/request-reply.js';
import { framePollRoutes, framePublishRoutes } from './legacy/lite-frames.js';
import { guardOrigins } from './origins.js';
import { keepPublishOrder } from './pipelining.js';
import { addRoutes, type App } from './routing.js';
import { errorBody } from './schemas.js';
import { type MeshSocket, SUBPROTOCOL } from './stream/mesh-socket.js';
import { streamRoutes } from './stream/routes.js';
import { CLOSE_INTERNAL_ERROR } from './stream/socket.js';
import { UpgradeAwareRequest } from './stream/upgrade.js';

/** How long a stop waits for requests that are under way, and for peers that are slow to close. */
const CLOSE_GRACE_MS = 3000;

const PART_NAMES: Record<string, string> = { querystring: 'query param', params: 'path param' };

export interface IngressOptions {
  readonly host: string;
  readonly port: number;
  /** What `subscribe` tells EventMesh's clients to poll. Empty leaves them where they are. */
  readonly instanceUrl: string;
  readonly allowedOrigins: readonly string[];
  readonly version: string;
  readonly logger: FastifyBaseLogger;
}

export interface Ingress {
  /** Resolves to the port. */
  listen(): Promise<number>;
  /** Stops listening, and waits a little for the requests that are under way. */
  close(): Promise<void>;
}

export async function createIngress(mesh: Mesh, options: IngressOptions): Promise<Ingress> {
  const { host, port, instanceUrl } = options;
  const app = createApp(mesh, options);
  const meshSockets = new Set<MeshSocket>();

  await app.register(websocket, {
    options: {
      maxPayload: mesh.limits.bodyBytes,
      handleProtocols: (offered) => offered.has(SUBPROTOCOL) && SUBPROTOCOL,
    },
    errorHandler(error, socket, request) {
      // After a fault of the peer's, such as too large a message, it is closing with that code.
      if (socket.readyState !== socket.OPEN) return;
      request.log.error({ cause: causeOf(error) }, 'a WebSocket failed');
      socket.close(CLOSE_INTERNAL_ERROR);
    },
    // Each connection closes itself once it has answered what it has read.
    preClose: (done) => done(),
  });
  guardOrigins(app, options.allowedOrigins);
  await describeRoutes(app, options.version);
  refuseUnknownRoutes(app, mesh);
  addRoutes(app, 'bytes', (scope) => {
    keepPublishOrder(scope, mesh);
    publishRoutes(scope, mesh);
    litePublishRoutes(scope, mesh);
    framePublishRoutes(scope, mesh);
  });
  addRoutes(app, 'bytes', (scope) => {
    requestReplyRoutes(scope, mesh);
    litePollRoutes(scope, mesh);
    framePollRoutes(scope, mesh);
    streamRoutes(scope, mesh, meshSockets);
    healthRoutes(scope, mesh, instanceUrl);
  });
  addRoutes(app, 'json', (scope) => consumeRoutes(scope, mesh, instanceUrl));
  addRoutes(app, 'json', (scope) => adminRoutes(scope, mesh));
  await app.ready();

  return {
    async listen() {
      await app.listen({ host, port }).catch((error: unknown) => {
        throw cannotListen(host, port, error);
      });
      return (app.server.address() as AddressInfo).port;
    },
    async close() {
      // A connection that goes idle after the close has begun is not noticed otherwise.
      const sweeper = setInterval(() => app.server.closeIdleConnections(), 20);
      const cutOff = setTimeout(() => {
        app.server.closeAllConnections();
        for (const client of app.websocketServer.clients) client.terminate();
      }, CLOSE_GRACE_MS);
      await Promise.all([app.close(), ...Array.from(meshSockets, (socket) => socket.stop())]);
      clearInterval(sweeper);
      clearTimeout(cutOff);
    },
  };
}

function createApp(mesh: Mesh, { logger }: IngressOptions): App {
  const app = Fastify({
    loggerInstance: logger.child({}, { level: logger.level === 'info' ? 'warn' : logger.level }),
    childLoggerFactory: (parent) => parent,
    bodyLimit: mesh.limits.bodyBytes,
    http: {
      maxHeaderSize: HEADER_BYTES_MAX,
      IncomingMessage: UpgradeAwareRequest,
    },
    requestTimeout: REQUEST_TIMEOUT_MS,
    routerOptions: { maxParamLength: HEADER_BYTES_MAX },
    // A HEAD of a poll would take events and show none.
    exposeHeadRoutes: false,
    return503OnClosing: false,
    frameworkErrors: answerUnrouted(mesh),
    clientErrorHandler: answerBadHttp,
  }).withTypeProvider<ZodTypeProvider>();
  app.setValidatorCompiler<z.ZodType>(({ schema, httpPart = '' }) => (input) => {
    try {
      return { value: validate(schema, input, PART_NAMES[httpPart] ?? 'field', 'INVALID_REQUEST') };
    } catch (error) {
      return { error: error as MeshError };
    }
  });
  // The compiler has checked each response against its schema already.
  app.setSerializerCompiler(() => (value) => JSON.stringify(value));
  app.setErrorHandler(answerFailure);
  return app;
}

async function describeRoutes(app: App, version: string): Promise<void> {
  await app.register(swagger, {
    openapi: {
      openapi: '3.1.0',
      info: { title: 'actormesh', version },
      components: { securitySchemes: { adminToken: { type: 'http', scheme: 'bearer' } } },
    },
    transform({ schema, ...route }) {
      const response = { ...(schema.response as object), default: errorBody };
      return jsonSchemaTransform({ ...route, schema: { ...schema, response } });
    },
  });
}

function cannotListen(host: string, port: number, error: unknown): MeshError {
  const isInUse = error instanceof Error && 'code' in error && error.code === 'EADDRINUSE';
  const cause = isInUse
    ? 'the port is in use; stop what uses it, or choose another --port'
    : messageOf(error);
  return new MeshError('CANNOT_LISTEN', `cannot listen on ${host}:${port}: ${cause}`);
}
