import type { FastifyRequest } from 'fastify';
import type { Mesh } from '../../../mesh/index.js';
import { withReservation } from '../../large-bodies.js';
import { contextOf } from '../../routing.js';
import { AdapterPublisher } from '../common/publisher.js';

/** Gives the work a publisher that does not have the request admitted a second time. */
export function withPublisher<T>(
  mesh: Mesh,
  request: FastifyRequest,
  work: (publisher: AdapterPublisher) => Promise<T>,
): Promise<T> {
  return withReservation(request, (reservation) =>
    work(new AdapterPublisher(mesh, contextOf(request), reservation)),
  );
}
