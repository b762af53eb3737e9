import { z } from 'zod';
import { isObject } from '../../lib/json/object.js';
import type { Artifact, Message, Part } from './a2a.js';

// They check A2A's objects as they come in. As the protocol asks, unknown fields are dropped.

/** Ids are kept in memory, and some are put into attributes. */
export const idSchema = z
  .string()
  .min(1)
  .max(255)
  // Not as a pattern, since few readers of the OpenAPI document know these classes.
  .refine(
    (text) => !/[\p{Cc}\p{Cs}\p{Noncharacter_Code_Point}]/u.test(text),
    'must not hold control characters',
  );

/** Kept as it came: a record's schema would lose a key named `__proto__`. */
export const metadataSchema = z
  .unknown()
  .refine(isObject, 'must be an object')
  .meta({ type: 'object' }) as z.ZodType<Record<string, unknown>>;

const texts = z.array(z.string()).optional();
const CONTENTS = ['text', 'raw', 'url', 'data'] as const;

const partSchema = z
  .object({
    text: z.string().optional(),
    raw: z
      .string()
      .regex(/^[\w+/-]*={0,2}$/, 'must be Base64')
      .optional(),
    url: z.string().optional(),
    data: z.unknown().optional(),
    filename: z.string().optional(),
    mediaType: z.string().optional(),
    metadata: metadataSchema.optional(),
  })
  .refine(
    (part) => CONTENTS.filter((name) => part[name] !== undefined).length === 1,
    'must have exactly one of text, raw, url and data',
  ) satisfies z.ZodType<Part>;

export const messageSchema = z.object({
  messageId: idSchema,
  role: z.enum(['ROLE_USER', 'ROLE_AGENT']),
  parts: z.array(partSchema).min(1),
  taskId: idSchema.optional(),
  contextId: idSchema.optional(),
  referenceTaskIds: texts,
  extensions: texts,
  metadata: metadataSchema.optional(),
}) satisfies z.ZodType<Message>;

export const artifactSchema = z.object({
  artifactId: idSchema,
  parts: z.array(partSchema),
  name: z.string().optional(),
  description: z.string().optional(),
  extensions: texts,
  metadata: metadataSchema.optional(),
}) satisfies z.ZodType<Artifact>;
