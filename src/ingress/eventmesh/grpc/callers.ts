import type { Metadata } from '@grpc/grpc-js';
import type { Mesh, RequestContext } from '../../../mesh/index.js';
import { limitsOf } from './call-limits.js';
import type { ClientInfo } from './schema.js';

export interface GrpcCall {
  readonly metadata: Metadata;
  getPeer(): string;
  getAuthContext(): { readonly sslPeerCertificate?: { readonly subject?: { CN?: unknown } } };
}

/** A proxy or a newer client may send `authorization`, which then counts in place of the message's. */
export async function identify(
  mesh: Mesh,
  call: GrpcCall,
  { credential }: ClientInfo,
): Promise<RequestContext> {
  const given = call.metadata.get('authorization')[0]?.toString() ?? credential;
  // It gives only a certificate that TLS has verified.
  const name = given ? undefined : call.getAuthContext().sslPeerCertificate?.subject?.CN;
  const presented = {
    credential: given,
    commonName: typeof name === 'string' ? name : undefined,
    remoteAddress: call.getPeer().replace(/:\d+$/, ''),
    source: 'grpc',
  };
  const context = await mesh.identify(presented, false);
  limitsOf(call).noteIdentified();
  return context;
}

/** Links an unsubscribe or a heartbeat, which are separate calls, to the same client's stream. */
export function clientKeyOf(
  call: GrpcCall,
  { tenant, principal }: RequestContext,
  sender: ClientInfo,
): string {
  return JSON.stringify([call.getPeer(), tenant, principal, sender.group, sender.process]);
}
