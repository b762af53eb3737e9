import type { FastifyRequest } from 'fastify';
import { z } from 'zod';
import { sum } from '../../../lib/collections.js';
import { redactUrl } from '../../../lib/redact-url.js';
import type { AgentStatus } from '../../../mesh/index.js';
import {
  type Agent,
  cardOf,
  checkAgentName,
  GATEWAY_ID,
  inboxOf,
} from '../../../model/agents/agent.js';
import { hasCode, MeshError } from '../../../model/errors.js';
import { contextOf, type Routes } from '../../routing.js';
import { described, durationMs, outgoingHeaders, status } from '../../schemas.js';
import { schemaOf } from './task-json.js';

const NAMESPACE = 'global';

const texts = z.array(z.string());
const options = z.strictObject({
  leaseMs: durationMs(100, 7).optional(),
  deadlineMs: durationMs(1, 365).optional(),
  deduplicate: z.boolean().optional(),
  servesV03: z.boolean().optional(),
  headers: outgoingHeaders.optional(),
  owner: z.string().optional(),
});

/** Only what the mesh itself reads is checked. EventMesh's clients send null for what they lack. */
const anyCard = z.looseObject({
  name: z.string().nullish(),
  description: z.string().nullish(),
  version: z.string().nullish(),
  url: z
    .string()
    .max(4096)
    .nullish()
    .meta({ description: 'Only for an A2A server that the mesh should call' }),
  skills: z.array(z.looseObject({ id: z.string(), tags: texts.nullish() })).nullish(),
  capabilities: z.looseObject({}).nullish(),
  defaultInputModes: texts.nullish(),
  defaultOutputModes: texts.nullish(),
  mesh: options.optional(),
});
const shownCard = described<object>({ type: 'object', required: ['name', 'status', 'inbox'] });
const entry = described<object>({ type: 'object', required: ['id', 'name', 'status'] });
const path = z.object({ org: z.string(), unit: z.string(), agent: z.string() });
const noContent = { 204: z.undefined() };

function registrationOf(name: string, { url, mesh, ...fields }: z.infer<typeof anyCard>) {
  const card = Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== null));
  const { owner, ...options } = mesh ?? {};
  return { name, card, url: url ?? undefined, options, owner };
}

const statusOf = ({ isOnline }: AgentStatus) => (isOnline ? 'online' : 'offline');

/** Neither the headers nor the path and query of its URL are shown, since they may hold a secret. */
function toShownCard(found: AgentStatus) {
  const { agent, seenAtMs, openTasks } = found;
  return {
    ...cardOf(agent),
    name: agent.name,
    url: agent.url === null ? undefined : redactUrl(agent.url),
    mesh: { ...agent.options, headers: undefined },
    inbox: inboxOf(agent.name),
    status: statusOf(found),
    outage: found.outage ?? undefined,
    lastSeenAt: seenAtMs,
    openTasks,
  };
}

function toEntry(found: AgentStatus) {
  const { name, unit } = found.agent;
  const { name: title = name, version, description } = cardOf(found.agent);
  const id = [...(unit ?? []), name].join('/');
  return { namespace: NAMESPACE, id, name: title, version, description, status: statusOf(found) };
}

export const cardRoutes: Routes = (app, mesh) => {
  const { agents } = mesh;
  const statuses = async (
    request: FastifyRequest,
    isWanted: (agent: Agent) => boolean = () => true,
  ) =>
    Promise.all(
      (await agents.list(contextOf(request)))
        .filter(isWanted)
        .map((agent) => agents.statusOf(agent)),
    );

  app.post(
    '/a2a/agent-card',
    schemaOf('Register an agent, or replace its card', {
      body: anyCard.extend({ name: z.string() }),
      response: { 200: status('registered').extend({ name: z.string(), inbox: z.string() }) },
    }),
    async (request) => {
      const { name } = request.body;
      await agents.register(contextOf(request), registrationOf(name, request.body));
      return { status: 'registered', name, inbox: inboxOf(name) } as const;
    },
  );

  app.get(
    '/a2a/agent-card',
    schemaOf("List the agents' cards, or show one", {
      querystring: z.object({ agent: z.string().optional() }),
      response: { 200: z.union([z.array(shownCard), shownCard]) },
    }),
    async (request) => {
      const { agent } = request.query;
      if (agent === undefined) return (await statuses(request)).map(toShownCard);
      return toShownCard(await agents.statusOf(await agents.find(contextOf(request), agent)));
    },
  );

  app.delete(
    '/a2a/agent-card',
    schemaOf("Delete an agent's card", {
      querystring: z.object({ agent: z.string() }),
      response: { 200: status('deleted') },
    }),
    async (request) => {
      await agents.remove(contextOf(request), request.query.agent);
      return { status: 'deleted' } as const;
    },
  );

  app.post(
    '/a2a/heartbeat',
    schemaOf('Say that an agent is there', {
      body: z.object({ agentId: z.string() }),
      response: { 200: z.object({ ok: z.boolean(), error: z.string().optional() }) },
    }),
    (request) =>
      agents.heartbeat(contextOf(request), request.body.agentId).then(
        () => ({ ok: true }),
        (error: unknown) => {
          if (hasCode(error, 'AGENT_NOT_FOUND')) return { ok: false, error: error.message };
          throw error;
        },
      ),
  );

  for (const url of ['/a2a/agents', '/a2a/cards/list']) {
    const part = z.string().optional();
    app.get(
      url,
      schemaOf('List the agents, as EventMesh does', {
        querystring: z.object({ org_id: part, unit_id: part, agent_id: part }),
        response: { 200: z.array(entry) },
      }),
      async (request) => {
        const { org_id, unit_id, agent_id } = request.query;
        const isWanted = ({ name, unit }: Agent) =>
          (!org_id || org_id === unit?.[0]) &&
          (!unit_id || unit_id === unit?.[1]) &&
          (!agent_id || agent_id === name);
        return (await statuses(request, isWanted)).map(toEntry);
      },
    );
  }

  /** An agent's name is the last part alone, so the others must be those that it was registered with. */
  async function findAt(request: FastifyRequest<{ Params: z.infer<typeof path> }>): Promise<Agent> {
    const { org, unit, agent } = request.params;
    const found = await agents.find(contextOf(request), agent);
    if (!found.unit || found.unit.join('/') === `${org}/${unit}`) return found;
    throw new MeshError('AGENT_NOT_FOUND', 'the agent of that name is in another unit');
  }

  const url = '/a2a/cards/card/:org/:unit/:agent';
  app.post(
    url,
    schemaOf('Register an agent, as EventMesh does', {
      params: path,
      body: anyCard,
      response: noContent,
    }),
    async (request, reply) => {
      const { org, unit, agent } = request.params;
      for (const [field, name] of Object.entries({ org, unit })) checkAgentName(name, field);
      // The URL of such a card is never called: its agent reads an inbox.
      const registration = registrationOf(agent, { ...request.body, url: undefined });
      await agents.register(contextOf(request), { ...registration, unit: [org, unit] });
      return reply.code(204).send(undefined);
    },
  );
  app.get(
    url,
    schemaOf('Show an agent, as EventMesh does', { params: path, response: { 200: entry } }),
    async (request) => toEntry(await agents.statusOf(await findAt(request))),
  );
  app.delete(
    url,
    schemaOf('Delete an agent, as EventMesh does', { params: path, response: noContent }),
    async (request, reply) => {
      const { org, unit, agent } = request.params;
      await agents.remove(contextOf(request), agent, [org, unit]);
      return reply.code(204).send(undefined);
    },
  );

  app.get(
    '/a2a/health',
    schemaOf("EventMesh's health check of the gateway", {
      response: {
        200: status('ok').extend({
          ...{ gatewayId: z.string(), namespace: z.string() },
          ...{ taskCount: z.int(), agentCount: z.int(), timestamp: z.int() },
        }),
      },
    }),
    async (request) => {
      const all = await statuses(request);
      const counts = { taskCount: sum(all, ({ tasks }) => tasks), agentCount: all.length };
      return {
        status: 'ok',
        gatewayId: GATEWAY_ID,
        namespace: NAMESPACE,
        ...counts,
        timestamp: Date.now(),
      } as const;
    },
  );
};
