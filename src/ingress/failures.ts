import type { FastifyReply, FastifyRequest, HTTPMethods } from 'fastify';
import { isTransient, MeshError, toErrorBody } from '../model/errors.js';
import { causeOf } from '../model/logger.js';
import type { App } from './routing.js';

const METHODS: HTTPMethods[] = ['GET', 'POST', 'PUT', 'DELETE'];

/** Every failure, ours or Fastify's, leaves as `{error, code}`. */
export function answerFailure(error: unknown, request: FastifyRequest, reply: FastifyReply): void {
  const failure = error instanceof MeshError ? error : fromFastify(error, request);
  if (!failure) request.log.error({ cause: causeOf(error) }, 'a request failed');
  if (isTransient(failure)) void reply.header('retry-after', '1');
  if (failure?.code === 'UNAUTHORIZED') void reply.header('www-authenticate', 'Bearer');
  void reply.code(failure?.status ?? 500).send(toErrorBody(failure));
}

function fromFastify(error: unknown, request: FastifyRequest): MeshError | undefined {
  if (!(error instanceof Error && 'statusCode' in error && typeof error.statusCode === 'number'))
    return undefined;
  if (error.statusCode === 413) {
    const max = request.server.initialConfig.bodyLimit ?? 0;
    return new MeshError('BODY_TOO_LARGE', `payload too large (max ${max} bytes in a request)`);
  }
  if (error.statusCode === 415)
    return new MeshError('INVALID_REQUEST', 'Content-Type is not a media type');
  return error.statusCode < 500 ? new MeshError('INVALID_REQUEST', error.message) : undefined;
}

/** Refuses before the body is read, so that a wrong path is never taken for a wrong body. */
export function refuseUnknownRoutes(app: App): void {
  app.addHook('onRequest', (request, reply, done) => {
    if (!request.is404) return done();
    const url = request.url.split('?')[0] ?? '';
    const allowed = METHODS.filter((method) => app.findRoute({ method, url }) as unknown);
    if (allowed.length === 0)
      throw new MeshError('ROUTE_NOT_FOUND', 'no such route; /openapi.json lists them');
    void reply.header('allow', allowed.join(', '));
    throw new MeshError('METHOD_NOT_ALLOWED', 'method not allowed');
  });
}
