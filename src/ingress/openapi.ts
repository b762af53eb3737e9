import swagger from '@fastify/swagger';
import { jsonSchemaTransform } from 'fastify-type-provider-zod';
import { z } from 'zod';
import { isAdminPath, isPublicRoute } from './authentication.js';
import type { App } from './routing.js';
import { errorBody } from './schemas.js';

const tenant = z
  .string()
  .optional()
  .meta({ description: 'The tenant that is meant; by default, `default`' });

/** Makes the OpenAPI document from the routes' schemas, and adds what all of them have in common. */
export async function describeRoutes(app: App, version: string): Promise<void> {
  const bearer = { type: 'http', scheme: 'bearer' } as const;
  await app.register(swagger, {
    openapi: {
      openapi: '3.1.0',
      info: { title: 'actormesh', version },
      components: {
        securitySchemes: {
          adminToken: bearer,
          token: bearer,
          ticket: { type: 'apiKey', in: 'query', name: 'ticket' },
        },
      },
    },
    transform({ schema, ...route }) {
      const response = { ...(schema.response as object), default: errorBody };
      return jsonSchemaTransform({
        ...route,
        schema: { ...schema, ...accessTo(route.url, schema.querystring), response },
      });
    },
  });
}

function accessTo(url: string, querystring: unknown): object {
  if (isPublicRoute(url)) return {};
  // The empty choice is an open mesh.
  if (!isAdminPath(url)) return { security: [{ token: [] }, { ticket: [] }, {}] };
  const own = querystring instanceof z.ZodObject ? querystring : z.object({});
  return { security: [{ adminToken: [] }], querystring: own.extend({ tenant }) };
}
