import { hash } from 'node:crypto';
import type { RequestContext } from '../../../mesh/index.js';

/** A client's token, or else its password, as the gate expects a credential. */
export function credentialOf(token: unknown, password: unknown): string | undefined {
  const secret = [token, password].find((each) => typeof each === 'string' && each !== '');
  return typeof secret === 'string' ? `Bearer ${secret}` : undefined;
}

/**
 * These protocols have no client ids, so one is derived from the subscription. It is the same after
 * a reconnect, so that members do not pile up. It includes the principal, who will own the id.
 */
export function clientIdOf({ principal }: RequestContext, ...subscribed: string[]): string {
  return `eventmesh-${hash('sha256', JSON.stringify([principal, ...subscribed])).slice(0, 24)}`;
}
