import type { FastifyReply, FastifyRequest } from 'fastify';
import type { Mesh, RequestContext, Reservation } from '../mesh/index.js';
import { contextOf } from './authentication.js';
import { onFinished } from './hang-up.js';

// A large body is admitted before it is parsed, whatever its route, and if it can be before it is read.

/** Of the requests that have been admitted, until they are over or their route takes the reservation. */
const reservations = new WeakMap<FastifyRequest, Reservation>();

/** Where a request shows no topic before it is parsed, its caller has a share of the memory instead. */
export function callerOf({ source, principal, remoteAddress = '' }: RequestContext): string {
  return `${source} ${principal} ${remoteAddress}`;
}

/** Throws OVERLOADED. */
export function admitBody(mesh: Mesh, reply: FastifyReply, bodyBytes: number): Reservation {
  const { request } = reply;
  const context = contextOf(request);
  const { topic } = request.query as { topic?: unknown };
  const target =
    typeof topic === 'string' ? topic : `${callerOf(context)} ${request.routeOptions.url ?? ''}`;
  const reservation = mesh.admission.admit(context.tenant, target, bodyBytes);
  reservations.set(request, reservation);
  onFinished(request, reply, () => releaseBody(request));
  return reservation;
}

export function releaseBody(request: FastifyRequest): void {
  reservations.get(request)?.release();
  reservations.delete(request);
}

/** Has the body parsed when it is its turn, so that many large ones do not follow each other at once. */
export async function parseInTurn(
  mesh: Mesh,
  reply: FastifyReply,
  bodyBytes: number,
  parse: () => void,
): Promise<void> {
  const { request } = reply;
  const reservation = reservations.get(request) ?? admitBody(mesh, reply, bodyBytes);
  await reservation.inTurn(() => {
    // If its sender has gone, the body is counted no more, and must not be kept.
    if (reservations.has(request)) parse();
  });
}

/** Keeps the request's reservation, if it has one, for as long as the work takes and no longer. */
export function withReservation<T>(
  request: FastifyRequest,
  work: (reservation: Reservation | undefined) => Promise<T>,
): Promise<T> {
  const reservation = reservations.get(request);
  if (!reservation) return work(undefined);
  reservations.delete(request);
  return (async () => work(reservation))().finally(() => reservation.release());
}
