import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { FastifyBaseLogger, FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import type { ZodTypeProvider } from 'fastify-type-provider-zod';
import { DEFAULT_TENANT } from '../model/names.js';
import type { Mesh, PublishSession, RequestContext } from '../mesh/index.js';
import { concat, parseJson, type Piece } from './wire.js';

// What the files of routes have in common.

export type App = FastifyInstance<
  Server,
  IncomingMessage,
  ServerResponse,
  FastifyBaseLogger,
  ZodTypeProvider
>;

export type Routes = (app: App, mesh: Mesh) => void;

const NO_BYTES = Buffer.alloc(0);

/**
 * Adds routes whose bodies are kept as bytes, or read as JSON. Either way the content type is
 * ignored, as EventMesh does, and as `curl -d` needs.
 */
export function addRoutes(app: App, bodies: 'bytes' | 'json', add: (scope: App) => void): void {
  void app.register((scope, _, done) => {
    scope.removeAllContentTypeParsers();
    scope.addContentTypeParser('*', { parseAs: 'buffer' }, (_request, body, next) =>
      next(null, body),
    );
    scope.addHook('preValidation', (request, _reply, next) => {
      const bytes = request.body instanceof Buffer ? request.body : NO_BYTES;
      if (bodies === 'bytes') request.body = bytes;
      else request.body = bytes.length > 0 ? parseJson(bytes, 'the body') : {};
      next();
    });
    add(scope.withTypeProvider<ZodTypeProvider>());
    done();
  });
}

export function contextOf({ headers, socket }: FastifyRequest): RequestContext {
  return {
    tenant: DEFAULT_TENANT,
    credential: headers.authorization,
    remoteAddress: socket.remoteAddress,
  };
}

const sessions = new WeakMap<Socket, PublishSession>();

/** Pipelined requests keep their order because they share their connection's session. */
export function sessionOf({ socket }: FastifyRequest, mesh: Mesh): PublishSession {
  let session = sessions.get(socket);
  if (!session)
    sessions.set(socket, (session = mesh.publishing.openSession({ stopsOnFailure: false })));
  return session;
}

/** Aborts if the caller hangs up before the response is complete. */
export function hangUpOf({ raw }: FastifyReply): AbortSignal {
  const hangUp = new AbortController();
  if (raw.destroyed) hangUp.abort();
  raw.once('close', () => {
    if (!raw.writableFinished) hangUp.abort();
  });
  return hangUp.signal;
}

/** Sends JSON that is already text, which the route's schema describes but cannot type. */
export function sendJson(
  reply: FastifyReply,
  pieces: readonly Piece[],
  type = 'application/json',
): FastifyReply {
  return reply
    .type(`${type}; charset=utf-8`)
    .header('cache-control', 'no-store')
    .send(concat(pieces));
}
