import { z } from 'zod';
import { partOf } from '../../../model/agents/a2a.js';
import {
  artifactSchema,
  idSchema,
  messageSchema,
  metadataSchema,
} from '../../../model/agents/a2a-schemas.js';
import { plainChange } from '../../../model/agents/plain.js';
import { type AgentReply, type Assignment, TASK_STATES } from '../../../model/agents/task.js';
import { contextOf, hangUpOf, type Routes } from '../../routing.js';
import { described, status } from '../../schemas.js';
import { schemaOf, taskParams as params, upperCaseOf } from './task-json.js';

const UPDATES_MAX = 1000;
const MEMO_LENGTH_MAX = 4096;

const state = z.enum(TASK_STATES).exclude(['submitted']);

const update = z
  .strictObject({
    state: state.optional(),
    message: messageSchema.extend({ role: z.literal('ROLE_AGENT') }).optional(),
    artifact: artifactSchema.optional(),
    append: z.boolean().optional(),
    lastChunk: z.boolean().optional(),
    isDirect: z.boolean().optional(),
    metadata: metadataSchema.optional(),
  })
  .refine(
    (given) => given.state ?? (given.artifact && !given.message),
    'needs a state, or only an artifact',
  );

const holder = z.object({
  // Scripts often pass this attribute on as text.
  taskEpoch: z.preprocess(
    (given) => (typeof given === 'string' && /^\d+$/.test(given) ? Number(given) : given),
    z.int().min(0),
  ),
  instance: idSchema
    .optional()
    .meta({ description: 'The first instance that sends this fences the others' }),
});

const anyAnswer = holder.extend({
  state: state.optional(),
  data: z.unknown().optional(),
  updates: z
    .array(update)
    .max(UPDATES_MAX)
    .optional()
    .meta({ description: "In A2A's terms, ahead of `state`" }),
  updateId: idSchema.optional().meta({ description: 'Makes it safe to send again' }),
  memo: z.string().max(MEMO_LENGTH_MAX).optional(),
});
const lacksState = { path: ['state'], error: 'is needed' };
const answer = anyAnswer.refine(
  (given) => given.state !== undefined || given.data === undefined,
  lacksState,
);

function heldTaskOf({ params, body }: { params: { id: string }; body: z.infer<typeof holder> }) {
  return { id: params.id, epoch: body.taskEpoch, instance: body.instance ?? null };
}

function answerOf(body: z.infer<typeof answer>): AgentReply {
  const { taskEpoch: epoch, state, data, updates = [], updateId, memo } = body;
  const part = data === undefined || data === null ? undefined : partOf(data);
  const plain = state ? [plainChange(state, part, { epoch, messageId: crypto.randomUUID() })] : [];
  return { changes: [...updates, ...plain], updateId, memo };
}

/** The routes by which an agent works on its tasks. */
export const replyRoutes: Routes = (app, mesh) => {
  app.post(
    '/a2a/tasks/:id/reply',
    schemaOf('Update a task, as its agent', {
      params,
      body: answer.refine((given) => given.state ?? given.updates, lacksState),
      response: { 200: z.object({ taskId: z.string(), state: z.string() }) },
    }),
    async (request) => {
      const task = heldTaskOf(request);
      const { state } = await mesh.serving.reply(contextOf(request), task, answerOf(request.body));
      return { taskId: task.id, state: upperCaseOf(state) };
    },
  );

  app.post(
    '/a2a/tasks/:id/take',
    schemaOf('A reply, perhaps with no update, that gives the whole task in return', {
      params,
      body: answer,
      response: { 200: described<Assignment>({ type: 'object' }) },
    }),
    (request) => {
      const task = heldTaskOf(request);
      return mesh.serving.take(contextOf(request), task, answerOf(request.body));
    },
  );

  app.post(
    '/a2a/tasks/:id/hold',
    schemaOf('Renew the lease, and then wait. It is refused as soon as the task is taken away', {
      params,
      body: holder.extend({ waitMs: z.int().min(0).default(0) }),
      response: { 200: status('held') },
    }),
    async (request) => {
      const task = heldTaskOf(request);
      await mesh.serving.hold(contextOf(request), task, request.body.waitMs, hangUpOf(request));
      return { status: 'held' } as const;
    },
  );
};
