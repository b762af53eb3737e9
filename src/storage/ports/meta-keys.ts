import { defineFormat } from './format.js';

/** The part of a meta key that keeps tenants apart. With an empty name, the prefix of all the tenant's keys. */
export function scoped(tenant: string, name: string): string {
  return `${encodeURIComponent(tenant)}/${name}`;
}

export function unscoped(key: string): [tenant: string, name: string] {
  const slash = key.indexOf('/');
  return [decodeURIComponent(key.slice(0, slash)), key.slice(slash + 1)];
}

/** Which principal owns a client id. The gate writes it; an expiring subscription removes it. */
export const CLIENTS = 'client/';
export const clientFormat = defineFormat<{ principal: string }>("a client id's owner", 1);
export const clientKey = (tenant: string, clientId: string) => CLIENTS + scoped(tenant, clientId);
