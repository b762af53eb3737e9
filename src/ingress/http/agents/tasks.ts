import type { FastifyReply, FastifyRequest } from 'fastify';
import { z } from 'zod';
import { toJson } from '../../../lib/json/numbers.js';
import type { Mesh } from '../../../mesh/index.js';
import { partOf } from '../../../model/agents/a2a.js';
import { idSchema } from '../../../model/agents/a2a-schemas.js';
import { contentOfUpdate, isAtRest, isFinal, type TaskUpdate } from '../../../model/agents/task.js';
import { hasCode, MeshError } from '../../../model/errors.js';
import { logIfBug } from '../../failures.js';
import { contextOf, hangUpOf, type Routes } from '../../routing.js';
import {
  durationMs,
  eventStream,
  lastEventIdParam,
  optional,
  queryInteger,
} from '../../schemas.js';
import { EventStream, lastEventIdOf } from '../../stream/sse.js';
import {
  answerInEventMeshForm,
  lowerCaseOf,
  snapshot,
  stateName,
  summary,
  schemaOf,
  taskParams as params,
  toSnapshot,
  toSummary,
  upperCaseOf,
} from './task-json.js';

/** EventMesh's defaults. */
const SYNC_TIMEOUT_MS = 10_000;
const WAIT_TIMEOUT_MS = 30_000;
const LIST_MAX = 1000;
const OFFSET_MAX = 100_000;

const sendBody = z.object({
  targetAgent: z.string(),
  message: z
    .unknown()
    .refine((given) => given !== undefined && given !== null, 'must be text or JSON')
    .meta({ description: 'Text, or any JSON' }),
  taskId: optional(idSchema).meta({ description: 'Makes this the next turn of that task' }),
  messageId: optional(idSchema).meta({ description: 'Makes it safe to send again' }),
  contextId: optional(idSchema),
  parentTaskId: optional(idSchema),
  deadlineMs: optional(durationMs(1, 365)),
  sync: optional(z.boolean()),
});
const sendQuery = z.object({
  mode: z.enum(['sync', 'async']).optional(),
  timeout: queryInteger(0).prefault(SYNC_TIMEOUT_MS),
});
const accepted = z.object({ taskId: z.string(), state: z.string() });

/** The routes for agents' callers. They need a scope of their own, for its error handler. */
export const taskRoutes: Routes = (app, mesh) => {
  app.setErrorHandler(answerInEventMeshForm);
  const waitOf = (request: FastifyRequest, timeoutMs: number) => ({
    signal: hangUpOf(request),
    timeoutMs: Math.min(timeoutMs, mesh.limits.pollTimeoutMs),
  });

  for (const path of ['/a2a/tasks', '/a2a/tasks/send']) {
    const options = schemaOf('Send a task to an agent', {
      querystring: sendQuery,
      body: sendBody,
      response: {
        200: snapshot,
        202: accepted.extend({ status: z.literal('accepted').optional() }),
      },
    });
    app.post(path, options, async (request, reply) => {
      const context = contextOf(request);
      const { targetAgent: agent, message, sync, parentTaskId, deadlineMs, ...ids } = request.body;
      const { mode, timeout } = request.query;
      const sent = await mesh.tasks.send(context, {
        ...{ agent, parentTaskId, deadlineMs },
        message: { ...ids, parts: [partOf(message)] },
      });
      if (!(sync ?? mode === 'sync')) {
        const withStatus = mode === 'async' && ({ status: 'accepted' } as const);
        return reply
          .code(202)
          .send({ taskId: sent.id, state: upperCaseOf(sent.state), ...withStatus });
      }
      const view = await mesh.tasks.awaitRest(context, sent, waitOf(request, timeout));
      if (isAtRest(view.state)) return reply.send(toSnapshot(view));
      const advice = `the task goes on; GET /a2a/tasks/${view.id}/wait waits for it`;
      answerInEventMeshForm(new MeshError('REPLY_TIMEOUT', advice), request, reply, view.id);
      return reply;
    });
  }

  app.get(
    '/a2a/tasks',
    schemaOf("List the caller's tasks, newest first", {
      querystring: z.object({
        state: stateName.optional(),
        agent: z.string().optional(),
        contextId: z.string().optional(),
        limit: queryInteger(1, LIST_MAX).prefault(100),
        offset: queryInteger(0, OFFSET_MAX).prefault(0),
      }),
      response: {
        200: z.object({
          tasks: z.array(summary),
          ...{ total: z.int(), count: z.int(), totalListed: z.int() },
          ...{ limit: z.int(), offset: z.int(), hasMore: z.boolean() },
        }),
      },
    }),
    async (request) => {
      const { limit, offset, ...filters } = request.query;
      const query = { ...filters, order: 'createdAtMs', max: offset + limit } as const;
      const page = await mesh.tasks.list(contextOf(request), query);
      const tasks = page.tasks.slice(offset).map(toSummary);
      const { total } = page;
      const count = tasks.length;
      const hasMore = offset + count < total;
      return { tasks, total, count, totalListed: count, limit, offset, hasMore };
    },
  );

  app.get(
    '/a2a/tasks/:id',
    schemaOf('Show a task', { params, response: { 200: snapshot } }),
    async (request) => toSnapshot(await mesh.tasks.read(contextOf(request), request.params)),
  );

  app.delete(
    '/a2a/tasks/:id',
    schemaOf('Cancel a task', { params, response: { 200: accepted } }),
    async (request) => {
      const view = await mesh.tasks
        .cancel(contextOf(request), request.params)
        .catch((error: unknown) => {
          if (!hasCode(error, 'TASK_NOT_FOUND', 'TASK_FINISHED')) throw error;
          throw new MeshError('TASK_NOT_CANCELLABLE', error.message);
        });
      return { taskId: view.id, state: upperCaseOf(view.state) };
    },
  );

  app.get(
    '/a2a/tasks/:id/wait',
    schemaOf('Wait until a task has ended or asks for input', {
      params,
      querystring: z.object({ timeout: queryInteger(0).prefault(WAIT_TIMEOUT_MS) }),
      response: { 200: snapshot },
    }),
    async (request) => {
      const context = contextOf(request);
      const read = await mesh.tasks.read(context, request.params);
      const view = await mesh.tasks.awaitRest(
        context,
        read,
        waitOf(request, request.query.timeout),
      );
      return { ...toSnapshot(view), ...(!isAtRest(view.state) && { error: 'timeout' }) };
    },
  );

  app.get(
    '/a2a/tasks/:id/stream',
    schemaOf("A task's updates as server-sent events", {
      params,
      querystring: z.object({ lastEventId: lastEventIdParam }),
      response: eventStream,
    }),
    (request, reply) => {
      const lastId = lastEventIdOf(request) ?? request.query.lastEventId;
      return streamTask(mesh, reply, request.params.id, lastId);
    },
  );
};

async function streamTask(mesh: Mesh, reply: FastifyReply, id: string, lastId: string | undefined) {
  const { request } = reply;
  const context = contextOf(request);
  const view = await mesh.tasks.read(context, { id });
  const { length } = view.updates;
  if (lastId !== undefined && !(/^\d+$/.test(lastId) && Number(lastId) <= length))
    throw new MeshError(
      'INVALID_REQUEST',
      'Last-Event-ID must be the id of an event of this task, or 0',
    );
  const following = await mesh.tasks.follow(context, view, { signal: hangUpOf(request) });

  const stream = new EventStream(reply);
  if (lastId === undefined) stream.write([messageOf(length, toSnapshot(view))]);
  else stream.write(messagesOf(id, view.updates.slice(Number(lastId))));
  if (isFinal(view.state)) stream.write(['event: end\ndata: {}\n\n']);
  // Not awaited, so that the view is not kept for as long as the stream lasts.
  return writeUpdates(reply, stream, id, following);
}

async function writeUpdates(
  reply: FastifyReply,
  stream: EventStream,
  id: string,
  following: AsyncIterable<readonly TaskUpdate[]> | [],
) {
  try {
    await stream.drained();
    for await (const updates of following) {
      stream.write(messagesOf(id, updates));
      await stream.drained();
    }
  } catch (error) {
    logIfBug(reply.log, error, 'a stream failed');
  }
  // A task is small, so a slow reader is left to take the rest of it.
  stream.finish();
  return reply;
}

function messagesOf(taskId: string, updates: readonly TaskUpdate[]): string[] {
  return updates.map((update) => {
    const { sequence, state = 'working', artifact, append = false } = update;
    return messageOf(sequence, {
      taskId,
      state: lowerCaseOf(state),
      data: contentOfUpdate(update),
      ...(artifact && { artifactId: artifact.artifactId, append }),
    });
  });
}

function messageOf(id: number, data: object): string {
  return `id: ${id}\ndata: ${toJson(data)}\n\n`;
}
