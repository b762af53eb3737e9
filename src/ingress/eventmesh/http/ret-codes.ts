import type { FastifyReply, FastifyRequest, RouteShorthandOptions } from 'fastify';
import { toErrorBody } from '../../../model/errors.js';
import { noteFailure } from '../../failures.js';
import { credentialOf } from '../common/caller.js';
import { type Fault, faultOf } from '../common/dependencies.js';

/** The `retCode` of each failure that has none in `BY_FAULT`. */
export const FAILED = {
  request: 3,
  publish: 15,
  reply: 16,
  batch: 17,
  subscribe: 19,
  unsubscribe: 20,
  heartbeat: 21,
  unknownCode: 2,
};

const BY_FAULT: Partial<Record<Fault, number>> = {
  overload: 1,
  noReply: 4,
  invalid: 7,
  tooLarge: 8,
  denied: 22,
};

export const answer = (retMsg = 'success', retCode = 0) => ({
  retCode,
  retMsg,
  resTime: Date.now(),
});

/** docs/eventmesh.md describes these routes; /openapi.json is for new clients. */
export const EVENTMESH_ROUTE = {
  schema: { hide: true },
  config: { credentialIn: ({ token, passwd }) => credentialOf(token, passwd) },
} satisfies RouteShorthandOptions;

/** For a route that fails with a `retCode` under status 200, since the SDKs read no other body. */
export function withRetCodes(otherwise: (request: FastifyRequest) => number) {
  return {
    ...EVENTMESH_ROUTE,
    errorHandler(error: unknown, request: FastifyRequest, reply: FastifyReply) {
      const failure = noteFailure(error, request, reply);
      const retCode = BY_FAULT[faultOf(failure)] ?? otherwise(request);
      void reply.code(200).send(answer(toErrorBody(failure).error, retCode));
    },
  };
}
