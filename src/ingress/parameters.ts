import type { FastifyRequest } from 'fastify';
import { z } from 'zod';
import { isObject } from '../lib/json/object.js';
import { MeshError } from '../model/errors.js';
import { contextOf, isAdminPath, isPublicRoute } from './authentication.js';
import type { App } from './routing.js';

/** These take events or start a task, though they are a GET. */
const CHANGING_GET = /^\/(?:events\/(?!tail$)|session\/stream\/)/;
/** A2A lets these go in the query as well as in headers. */
const A2A_PARAMETER = /^a2a-(?:version|extensions)$/i;

/**
 * With the admin token, a parameter that is misspelt or misplaced would make a change in the wrong
 * tenant, or to more than was meant. So every route that changes something refuses one.
 */
export function guardParameters(app: App): void {
  app.addHook('onRoute', (route) => {
    const { method, url, schema } = route;
    if (isPublicRoute(url) || (method === 'GET' && !CHANGING_GET.test(url))) return;
    const own = schema?.querystring instanceof z.ZodObject ? schema.querystring.shape : {};
    const known = [...Object.keys(own), 'tenant'];
    // EventMesh's routes for connectors ignore unknown fields.
    const takesNoBody = isAdminPath(url) && !schema?.body && !url.startsWith('/admin/connector');

    route.preValidation = [route.preValidation ?? []].flat().concat((request, _reply, done) => {
      const { kind, ticket } = contextOf(request).authentication.claims;
      // A ticket has its tenant in it.
      if (kind === 'admin' && !ticket) refuseUnknown(request, known, takesNoBody);
      done();
    });
  });
}

function refuseUnknown(
  { query, body, url }: FastifyRequest,
  known: string[],
  takesNoBody: boolean,
) {
  const given = Object.keys(query as object);
  const isA2a = url.startsWith('/a2a/');
  const parameter = given.find(
    (name) => !known.includes(name) && !(isA2a && A2A_PARAMETER.test(name)),
  );
  if (parameter !== undefined)
    throw unknown('query param', parameter, `this route takes ${known.join(', ')}`);
  if (!takesNoBody || !isObject(body)) return;
  const field = Object.keys(body).find((name) => !given.includes(name));
  if (field !== undefined) throw unknown('field', field, 'this route takes no body');
}

function unknown(what: string, name: string, hint: string): MeshError {
  return new MeshError('INVALID_REQUEST', `unknown ${what} '${name.slice(0, 200)}'; ${hint}`);
}
