import { ADMIN_TOKEN } from '../../support/api.js';
import { startMesh } from '../../support/mesh.js';

export const READ_ONLY_TOKEN = 'read-only-token';

export const principal = (name, tenant, more) => ({
  name,
  tenant,
  token: `${name}-secret`,
  ...more,
});
export const allow = (principal, resource, action = 'ANY', more) => ({
  principal,
  resource,
  action,
  effect: 'ALLOW',
  ...more,
});
export const deny = (...args) => ({ ...allow(...args), effect: 'DENY' });

export const PRINCIPALS = [
  principal('shop', 'acme'),
  principal('billing', 'acme'),
  principal('rival', 'globex'),
];

/** A mesh with a gate. Beside what `startMesh` gives, there is an `Api` for each of PRINCIPALS. */
export async function startGated(t, gate = {}, parts, options) {
  const settings = { principals: PRINCIPALS, readOnlyToken: READ_ONLY_TOKEN, ...gate };
  const mesh = await startMesh(t, { workers: 1, security: { gate: settings }, ...options }, parts);
  const callers = Object.fromEntries(
    PRINCIPALS.map(({ name, token }) => [name, mesh.api.as(token)]),
  );
  return { ...mesh, ...callers, operator: mesh.api.as(ADMIN_TOKEN) };
}

/** Resolves to the status with which a request is refused, or to 200 if it is not. */
export const statusOf = (request) =>
  request.then(
    () => 200,
    (error) => error.status ?? Promise.reject(error),
  );

export const idsOf = (entries) => entries.map(({ event }) => event.id);
export const closeOf = (socket) =>
  new Promise((resolve) => socket.once('close', (code, reason) => resolve([code, String(reason)])));
