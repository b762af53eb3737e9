import { z } from 'zod';
import { isObject } from '../../lib/json/object.js';
import { idSchema, messageSchema, metadataSchema } from '../../model/agents/a2a-schemas.js';
import { stateOfWire, TASK_STATES, wireStateOf } from '../../model/agents/task.js';
import { queryInteger, time } from '../schemas.js';

// The requests of A2A 1.0. The SDK's codecs would take anything, and make nonsense of it.

const PAGE_SIZE_MAX = 100;
const PAGE_SIZE = 50;

/** In Protobuf's JSON a name may be in snake case, and null or empty text means that it is not set. */
function normalized(value: unknown): unknown {
  if (!isObject(value)) return value;
  const isSet = ([name, given]: [string, unknown]) =>
    name === 'data' || (given !== null && (given !== '' || name === 'text' || name === 'raw'));
  return Object.fromEntries(
    Object.entries(value)
      .filter(isSet)
      .map(([name, given]) => [
        name.replace(/(?<=[a-z])_([a-z])/g, (_, letter: string) => letter.toUpperCase()),
        name === 'parts' && Array.isArray(given) ? given.map(normalizedPart) : given,
      ]),
  );
}

/** A part has no parts, so whatever it nests under that name is not followed. */
function normalizedPart(part: unknown): unknown {
  return normalized(isObject(part) ? { ...part, parts: null } : part);
}

const fields = <Shape extends z.ZodRawShape>(shape: Shape) =>
  z.preprocess(normalized, z.object(shape));

const flag = z.preprocess(
  (value) => (value === 'true' || value === 'false' ? value === 'true' : value),
  z.boolean(),
);
const historyLength = queryInteger(0).optional();
/** Any text passes, so that a malformed id gets TaskNotFound. */
const id = z.string();

const pushFields = {
  id: idSchema.optional(),
  url: z.string(),
  token: z.string().optional(),
  authentication: fields({
    scheme: z.string().regex(/^[\w!#$%&'*+.^`|~-]+$/, 'must be one word, such as Bearer'),
    credentials: z.string().optional(),
  }).optional(),
};
const pushConfig = fields(pushFields);
export type PushRequest = z.infer<typeof pushConfig>;

export const sendRequest = fields({
  message: z.preprocess(normalized, messageSchema),
  configuration: fields({
    acceptedOutputModes: z.array(z.string()).optional(),
    taskPushNotificationConfig: pushConfig.optional(),
    historyLength,
    returnImmediately: z.boolean().optional(),
  }).optional(),
  metadata: metadataSchema.optional(),
});

export const taskRequest = fields({ id, historyLength });

const position = z.tuple([z.number(), z.string()]);

export function toPageToken(after: z.infer<typeof position>): string {
  return Buffer.from(JSON.stringify(after)).toString('base64url');
}

const pageToken = z.string().transform((token, context) => {
  try {
    return position.parse(JSON.parse(Buffer.from(token, 'base64url').toString()));
  } catch {
    context.addIssue('must be the nextPageToken of an earlier page');
    return z.NEVER;
  }
});

export const listRequest = fields({
  contextId: z.string().optional(),
  status: z
    .enum(['TASK_STATE_UNSPECIFIED', ...TASK_STATES.map(wireStateOf)])
    .transform(stateOfWire)
    .optional(),
  statusTimestampAfter: time.optional(),
  pageSize: queryInteger(1, PAGE_SIZE_MAX).prefault(PAGE_SIZE),
  pageToken: pageToken.optional(),
  historyLength,
  includeArtifacts: flag.optional(),
});

export const createPushRequest = fields({ taskId: id, ...pushFields });
export const pushRequest = fields({ taskId: id, id: z.string() });
export const listPushRequest = fields({
  taskId: id,
  pageSize: queryInteger(0).optional(),
  pageToken: z.string().optional(),
});
