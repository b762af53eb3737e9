import { z } from 'zod';
import { FRAME_MODES, FRAMING_LIMITS, SCHEMA_FORMATS } from '../../model/framing.js';
import { adminSchema, contextOf, type Routes } from '../routing.js';
import { queryInteger, status } from '../schemas.js';

const format = z.enum(SCHEMA_FORMATS);
const schemaText = z
  .union([z.string().min(1), z.looseObject({}), z.array(z.unknown())], {
    error: 'must be the text of a schema, or for Avro and JSON Schema its JSON',
  })
  .transform((given) => (typeof given === 'string' ? given : JSON.stringify(given)));

const ofAnyFraming = {
  validate: z.boolean().optional().meta({ description: 'Decode at publish, and answer 422' }),
  limits: z.partialRecord(z.enum(FRAMING_LIMITS), z.int().min(0)).optional(),
};

export const framing = z.discriminatedUnion('mode', [
  z.strictObject({
    mode: z.enum(FRAME_MODES),
    format,
    registry: z.string().optional().meta({ description: "By default, the mesh's own" }),
    prefixFallback: z.boolean().optional(),
    countMapEntries: z.boolean().optional(),
    ...ofAnyFraming,
  }),
  z.strictObject({ mode: z.enum(['text', 'json']), ...ofAnyFraming }),
  z.strictObject({ mode: z.literal('avro'), schema: schemaText, ...ofAnyFraming }),
  z.strictObject({
    mode: z.literal('protobuf'),
    schema: z.string().min(1),
    messageType: z.string().max(1024).optional(),
    ...ofAnyFraming,
  }),
]);

const version = z.int32().min(1);
const guid = z.guid().toLowerCase().optional();
const summary = z.strictObject({
  id: z.int32().min(0),
  guid,
  uuid: guid,
  subject: z.string().optional(),
  version: version.optional(),
  format,
});
const label = z.string().min(1).max(255);
const references = z.array(z.strictObject({ name: label, subject: label, version })).max(256);
const registration = summary
  .partial({ id: true })
  .extend({ schema: schemaText, references: references.default([]) })
  .refine((given) => given.version === undefined || given.subject !== undefined, {
    path: ['version'],
    error: 'needs a subject',
  });
const params = z.object({ id: queryInteger(0) });

export const schemaRoutes: Routes = (app, mesh) => {
  app.get(
    '/admin/schemas',
    adminSchema('List the schemas that are registered in the mesh', {
      response: { 200: z.array(summary) },
    }),
    (request) => mesh.schemas.list(contextOf(request)),
  );

  app.post(
    '/admin/schemas',
    adminSchema('Register a schema', { body: registration, response: { 200: summary } }),
    (request) => {
      const { format, schema, references, ...names } = request.body;
      return mesh.schemas.register(contextOf(request), names, { format, schema, references });
    },
  );

  app.get(
    '/admin/schemas/:id',
    adminSchema('Show a schema', {
      params,
      response: { 200: summary.extend({ schema: z.string(), references: references.readonly() }) },
    }),
    (request) => mesh.schemas.describe(contextOf(request), request.params.id),
  );

  app.delete(
    '/admin/schemas/:id',
    adminSchema('Delete a schema', { params, response: { 200: status('deleted') } }),
    async (request) => {
      await mesh.schemas.remove(contextOf(request), request.params.id);
      return { status: 'deleted' } as const;
    },
  );
};
