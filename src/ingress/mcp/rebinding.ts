import type { FastifyRequest } from 'fastify';
import type { RequestContext } from '../../mesh/index.js';
import { MeshError } from '../../model/errors.js';

const LOOPBACK_NAME = /^(?:localhost|127(?:\.\d+){3}|\[::1\])$/;
const LOOPBACK_ADDRESS = /^(?:(?:::ffff:)?127\.|::1$)/;

const hostnameOf = (url: string) => (URL.canParse(url) ? new URL(url).hostname : '');

/**
 * A page whose own name has been pointed at this machine passes for one of ours, since its origin
 * and the Host agree. It has no credential, so only an open mesh needs to look at the name.
 */
export function refuseRebinding(
  { headers: { host = '', origin }, socket }: FastifyRequest,
  { proof }: RequestContext,
  allowedOrigins: readonly string[],
): void {
  if (proof.standing.kind !== 'anonymous' || allowedOrigins.includes('*')) return;
  const isForeign = (name: string) =>
    !LOOPBACK_NAME.test(name) && !allowedOrigins.some((each) => hostnameOf(each) === name);
  const isLocal = LOOPBACK_ADDRESS.test(socket.localAddress ?? '');
  const names = [
    ...(origin === undefined ? [] : [hostnameOf(origin)]),
    ...(isLocal ? [hostnameOf(`http://${host}`)] : []),
  ];
  if (!names.some(isForeign)) return;
  throw new MeshError(
    'ORIGIN_REFUSED',
    'an open mesh serves MCP under this name only if it is in security.gate.allowedOrigins',
  );
}
