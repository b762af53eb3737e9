import { z } from 'zod';
import { metadataSchema } from '../../model/agents/a2a-schemas.js';
import { optional } from '../schemas.js';

// The shapes that the SDK's translation from 0.3 takes on trust. The rest is checked as 1.0.

const text = optional(z.string());
const texts = optional(z.array(z.string()));
const metadata = optional(metadataSchema);

const about = { name: text, mimeType: text };
const file = z.union(
  [
    z.object({ bytes: z.string().regex(/^[\w+/-]*={0,2}$/), ...about }),
    z.object({ uri: z.string(), ...about }),
  ],
  { error: 'must have bytes in Base64, or a uri' },
);
const part = z.discriminatedUnion('kind', [
  z.object({ kind: z.literal('text'), text: z.string(), metadata }),
  z.object({ kind: z.literal('file'), file, metadata }),
  z.object({ kind: z.literal('data'), data: metadataSchema, metadata }),
]);

const pushConfig = z.object({
  id: text,
  url: z.string(),
  token: text,
  authentication: optional(
    z.object({
      // 1.0 has room for one, and the SDK would say so on the console.
      schemes: z.array(z.string()).transform((schemes) => schemes.slice(0, 1)),
      credentials: text,
    }),
  ),
});

const send = z.object({
  message: z.object({
    messageId: z.string().min(1),
    role: z.enum(['user', 'agent']),
    parts: z.array(part),
    ...{ taskId: text, contextId: text, referenceTaskIds: texts, extensions: texts, metadata },
  }),
  configuration: optional(
    z.object({
      acceptedOutputModes: texts,
      // The servers of 0.3 block unless told otherwise, and the SDK's translation does not.
      blocking: z.preprocess((value) => value ?? true, z.boolean()).prefault(true),
      historyLength: optional(z.int()),
      pushNotificationConfig: optional(pushConfig),
    }),
  ),
  metadata,
});

const task = z.object({ id: z.string(), historyLength: optional(z.int()) });

export const V03_REQUESTS = new Map<string, z.ZodType<object>>([
  ['message/send', send],
  ['message/stream', send],
  ['tasks/get', task],
  ['tasks/cancel', task],
  ['tasks/resubscribe', task],
  [
    'tasks/pushNotificationConfig/set',
    z.object({ taskId: z.string(), pushNotificationConfig: pushConfig }),
  ],
  ['tasks/pushNotificationConfig/get', task.extend({ pushNotificationConfigId: text })],
  ['tasks/pushNotificationConfig/list', task],
  ['tasks/pushNotificationConfig/delete', task.extend({ pushNotificationConfigId: z.string() })],
  ['agent/getAuthenticatedExtendedCard', z.object({})],
]);
