import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import { toJson } from '../../lib/json/numbers.js';
import type { Mesh } from '../../mesh/index.js';
import { inboxOf } from '../../model/agents/agent.js';
import { hasCode, toErrorBody } from '../../model/errors.js';
import { logIfBug } from '../failures.js';
import { type App, contextOf, hangUpOf, schemaWithTag } from '../routing.js';
import { eventStream, queryInteger, status } from '../schemas.js';
import { EventStream } from '../stream/sse.js';
import { chunkOfFrame, chunkSchema, failureChunk, promptFrame } from './chunks.js';
import { eventOfFrame, frameOfEvent } from './lite-frames.js';

// EventMesh's agent and session routes.

const schemaOf = schemaWithTag('Sessions');
const TURN_MS = 120_000;
const TURN_MS_MIN = 1000;
const TURN_MS_MAX = 3_600_000;
const OK = { status: 'ok' } as const;

const model = z.string().max(255);
const ofAgent = z.object({ agentId: z.string() });
const params = z.object({ id: z.string() });
const turn = z.object({ prompt: z.string(), model: model.nullish(), timeoutMs: z.int().nullish() });
const answersOk = { 200: status('ok') };

export function sessionAgentRoutes(app: App, { agents, sessions }: Mesh): void {
  app.post(
    '/agent/register',
    schemaOf('Register an agent that serves sessions', {
      body: ofAgent.extend({
        capabilities: z.array(model).max(100).nullish(),
        capacity: z.int().min(0).nullish(),
      }),
      response: { 200: z.object({ parent: z.string(), clientParent: z.string() }) },
    }),
    async (request) => {
      const { agentId: name, capabilities, capacity } = request.body;
      const sessionOptions = {
        models: capabilities ?? [],
        capacity: capacity ?? 100,
        isReady: false,
      };
      await agents.register(contextOf(request), { name, card: {}, sessions: sessionOptions });
      return { parent: inboxOf(name), clientParent: inboxOf(name) };
    },
  );

  app.post(
    '/agent/ready',
    schemaOf('Say that an agent listens for prompts', { body: ofAgent, response: answersOk }),
    async (request) => {
      await sessions.markReady(contextOf(request), request.body.agentId);
      return OK;
    },
  );

  app.post(
    '/agent/heartbeat',
    schemaOf('Say that an agent is there, and how busy it is', {
      body: ofAgent.extend({ activeSessions: z.int().min(0).nullish() }),
      response: answersOk,
    }),
    async (request) => {
      const { agentId, activeSessions } = request.body;
      await agents.heartbeat(contextOf(request), agentId, activeSessions ?? 0);
      return OK;
    },
  );

  app.post(
    '/agent/unregister',
    schemaOf('Delete an agent, if it is there', { body: ofAgent, response: answersOk }),
    async (request) => {
      await agents.remove(contextOf(request), request.body.agentId).catch((error: unknown) => {
        if (!hasCode(error, 'AGENT_NOT_FOUND')) throw error;
      });
      return OK;
    },
  );
}

export function sessionRoutes(app: App, mesh: Mesh, instanceUrl: string): void {
  const { sessions } = mesh;

  app.post(
    '/session/open',
    schemaOf('Open a session with the least busy agent', {
      body: z.object({ clientId: z.string(), model: model.nullish() }),
      response: {
        200: z.object({ sessionId: z.string(), agentId: z.string(), instanceUrl: z.string() }),
      },
    }),
    async (request) => {
      const { id, agent } = await sessions.open(
        contextOf(request),
        request.body.model ?? undefined,
      );
      return { sessionId: id, agentId: agent, instanceUrl };
    },
  );

  app.post(
    '/session/close/:id',
    schemaOf('Close a session', { params, response: answersOk }),
    async (request) => {
      await sessions.close(contextOf(request), request.params.id);
      return OK;
    },
  );

  async function prompt(reply: FastifyReply, sid: string, given: z.infer<typeof turn>) {
    const wantedMs = given.timeoutMs && given.timeoutMs > 0 ? given.timeoutMs : TURN_MS;
    const fields = { sid, model: given.model ?? undefined };
    const answers = await sessions.prompt(contextOf(reply.request), sid, {
      promptOf: (replyTo) =>
        eventOfFrame(promptFrame(given.prompt, { ...fields, replyTo }), mesh.limits),
      timeoutMs: Math.min(Math.max(wantedMs, TURN_MS_MIN), TURN_MS_MAX),
      signal: hangUpOf(reply.request),
    });
    await sendChunks(reply, sid, answers, (event) => {
      const chunk = chunkOfFrame(sid, frameOfEvent(event));
      return { json: toJson(chunk), isLast: chunk.done };
    });
    return reply;
  }
  const prompting = "Send a prompt, and get the agent's chunks as server-sent events";
  app.post(
    '/session/stream/:id',
    schemaOf(prompting, { params, body: turn, response: eventStream }),
    (request, reply) => prompt(reply, request.params.id, request.body),
  );
  app.get(
    '/session/stream/:id',
    schemaOf(prompting, {
      params,
      querystring: turn.extend({ model: model.optional(), timeoutMs: queryInteger(0).optional() }),
      response: eventStream,
    }),
    (request, reply) => prompt(reply, request.params.id, request.query),
  );

  app.post(
    '/session/publish/:id',
    schemaOf('Publish one chunk to a session', {
      params,
      body: chunkSchema,
      response: { 201: status('published') },
    }),
    async (request, reply) => {
      const chunk = { sessionId: request.params.id, ...request.body };
      await sessions.publish(contextOf(request), chunk.sessionId, chunk);
      return reply.code(201).send({ status: 'published' });
    },
  );

  for (const method of ['get', 'post'] as const) {
    app[method](
      '/session/subscribe/:id',
      schemaOf("A session's published chunks as server-sent events", {
        params,
        response: eventStream,
      }),
      async (request, reply) => {
        const { id } = request.params;
        const chunks = await sessions.subscribe(contextOf(request), id, hangUpOf(request));
        await sendChunks(reply, id, chunks, (chunk) => chunk);
        return reply;
      },
    );
  }
}

/** The stream always ends with a chunk that is `done`. */
async function sendChunks<T>(
  reply: FastifyReply,
  sessionId: string,
  source: AsyncIterable<readonly T[]>,
  read: (piece: T) => { json: string; isLast: boolean },
): Promise<void> {
  const stream = new EventStream(reply);
  const write = (json: string) => stream.write([`data: ${json}\n\n`]);
  let failure = 'timeout';
  try {
    for await (const pieces of source) {
      for (const { json, isLast } of pieces.map(read)) {
        write(json);
        if (!isLast) continue;
        stream.finish();
        return;
      }
      await stream.drained();
    }
  } catch (error) {
    logIfBug(reply.request.log, error, 'a stream failed');
    failure = toErrorBody(error).error;
  }
  write(JSON.stringify(failureChunk(sessionId, failure)));
  stream.end();
}
