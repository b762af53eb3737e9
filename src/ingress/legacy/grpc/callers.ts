import type { Metadata } from '@grpc/grpc-js';
import type { Mesh, RequestContext } from '../../../mesh/index.js';
import type { Sender } from './schema.js';

export interface Call {
  readonly metadata: Metadata;
  getPeer(): string;
}

/** A proxy or a newer client may send `authorization`, which then counts in place of the message's. */
export async function identify(
  mesh: Mesh,
  call: Call,
  { credential }: Sender,
): Promise<RequestContext> {
  const presented = {
    credential: call.metadata.get('authorization')[0]?.toString() ?? credential,
    remoteAddress: call.getPeer().replace(/:\d+$/, ''),
    source: 'grpc',
  };
  return mesh.identify(presented, false);
}

/** An unsubscribe and a heartbeat are calls of their own. This is what they share with their stream. */
export function clientKeyOf(
  call: Call,
  { tenant, principal }: RequestContext,
  sender: Sender,
): string {
  return JSON.stringify([call.getPeer(), tenant, principal, sender.group, sender.process]);
}
