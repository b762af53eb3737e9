import type { FastifyReply, FastifyRequest } from 'fastify';
import { z } from 'zod';
import type { Mesh } from '../../mesh/index.js';
import { type App, schemaWithTag } from '../routing.js';
import { described } from '../schemas.js';
import type { OperationName } from './operations.js';

const BASE = '/a2a/agents/:agent';
/** The pattern keeps the id from swallowing the verb after it. Two colons stand for one. */
const TASK_WITH_VERB = '/tasks/:id(^[^:]+)::';
const CONFIGS = '/tasks/:taskId/pushNotificationConfigs';

const REST_ROUTES: readonly (readonly [string, string, OperationName, summary: string])[] = [
  ['POST', '/message::send', 'SendMessage', 'Send a message'],
  ['POST', '/message::stream', 'SendStreamingMessage', 'Send a message, and stream the answer'],
  ['GET', '/tasks', 'ListTasks', "List the caller's tasks"],
  ['GET', '/tasks/:id', 'GetTask', 'Show a task'],
  ['POST', `${TASK_WITH_VERB}cancel`, 'CancelTask', 'Cancel a task'],
  // The specification's proto file says GET, and its prose POST.
  ['GET', `${TASK_WITH_VERB}subscribe`, 'SubscribeToTask', "Stream a task's updates"],
  ['POST', `${TASK_WITH_VERB}subscribe`, 'SubscribeToTask', "Stream a task's updates"],
  ['POST', CONFIGS, 'CreateTaskPushNotificationConfig', 'Add a receiver of push notifications'],
  ['GET', CONFIGS, 'ListTaskPushNotificationConfigs', "List a task's receivers"],
  ['GET', `${CONFIGS}/:id`, 'GetTaskPushNotificationConfig', 'Show a receiver'],
  ['DELETE', `${CONFIGS}/:id`, 'DeleteTaskPushNotificationConfig', 'Delete a receiver'],
  ['GET', '/extendedAgentCard', 'GetExtendedAgentCard', 'Refuse: there is no extended card'],
];

const schemaOf = schemaWithTag('a2a');
const json = { 'application/json': { schema: described<object>({ type: 'object' }) } };
const events = { 'text/event-stream': { schema: z.string() } };

let bindings: Promise<typeof import('./bindings.js')> | undefined;
/** Loaded on first use, since they import the SDK, which a mesh without agents never needs. */
const load = () => (bindings ??= import('./bindings.js'));

function optionsOf(summary: string, content: object, binding: 'rpc' | 'rest' = 'rest') {
  return {
    ...schemaOf(summary, { response: { 200: { content } } }),
    async errorHandler(error: unknown, _: FastifyRequest, reply: FastifyReply) {
      const { fail, REST, rpcBinding } = await load();
      return fail(error, reply, binding === 'rest' ? REST : rpcBinding());
    },
  };
}

/** Standard A2A, with a base URL for each agent. The bodies come as bytes. */
export function a2aRoutes(app: App, mesh: Mesh, instanceUrl: string): void {
  for (const name of ['agent-card.json', 'agent.json']) {
    app.get(
      `${BASE}/.well-known/${name}`,
      optionsOf("An agent's A2A card", json),
      async (request, reply) => (await load()).answerCard(mesh, instanceUrl, request, reply),
    );
  }
  for (const url of [BASE, `${BASE}/`]) {
    app.post(
      url,
      optionsOf('A2A 1.0 and 0.3 over JSON-RPC', { ...json, ...events }, 'rpc'),
      async (request, reply) => (await load()).answerRpc(mesh, request, reply),
    );
  }
  for (const [method, path, operation, summary] of REST_ROUTES) {
    app.route({
      method,
      url: BASE + path,
      ...optionsOf(summary, /Stream|Subscribe/.test(operation) ? events : json),
      handler: async (request, reply) => (await load()).answerRest(mesh, operation, request, reply),
    });
  }
}
