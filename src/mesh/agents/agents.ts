import { isDeepStrictEqual } from 'node:util';
import { agentAddress, type AgentReport } from '../../actors/tasks/protocol.js';
import { claimName, noteDeletion } from '../../agents/ownership.js';
import { toJsonText } from '../../agents/packing.js';
import { ignore } from '../../lib/async.js';
import { isShortened } from '../../lib/shown-url.js';
import {
  type Agent,
  type AgentOptions,
  type Card,
  CARD_BYTES_MAX,
  inboxOf,
  OFFLINE_AFTER_MS,
  type SessionOffer,
} from '../../model/agents/agent.js';
import { MeshError } from '../../model/errors.js';
import { checkLabel } from '../../model/names.js';
import { useTopic } from '../../publishing/topics.js';
import { checkUrl } from '../../security/egress.js';
import type { RequestContext } from '../../security/gate/index.js';
import { checkHeaders } from '../../security/headers.js';
import type { OperationDependencies } from '../dependencies.js';
import { checkIsAgent, mayUse, ONE_REQUEST } from './access.js';

const AGENTS_MAX = 10_000;

export interface Registration {
  readonly name: string;
  readonly card: Card;
  readonly url?: string;
  readonly options?: AgentOptions;
  /** The principal to whom an operator gives the agent. */
  readonly owner?: string;
  readonly unit?: readonly [string, string];
  readonly sessions?: SessionOffer;
}

export interface AgentStatus extends AgentReport {
  readonly agent: Agent;
  readonly isOnline: boolean;
  /** Why the server at its URL cannot be reached. */
  readonly outage?: string | null;
}

export function agentNotFound(
  name: string,
  code: 'AGENT_NOT_FOUND' | 'UNKNOWN_AGENT' = 'AGENT_NOT_FOUND',
): MeshError {
  return new MeshError(
    code,
    `there is no agent ${JSON.stringify(name)}; POST /a2a/agent-card registers one`,
  );
}

/** For an agent whose card has just been deleted. A failure costs a few rows, and undoes nothing. */
export async function clearAway(
  deps: OperationDependencies,
  tenant: string,
  name: string,
): Promise<void> {
  await noteDeletion(deps, tenant, name).catch(ignore);
  await deps.node.ask(agentAddress(tenant, name), 'deleted', null).catch(ignore);
}

/** As for a webhook: they stay for the same origin, and only for whoever set them or an operator. */
function headersKept(current: Agent | undefined, url: string | null, by: RequestContext) {
  if (!current?.url || url === null || new URL(current.url).origin !== new URL(url).origin)
    return undefined;
  const isOwn = by.isOperator || current.urlSetBy?.principal === by.principal;
  return isOwn ? current.options.headers : undefined;
}

/** The agents' cards, and their signs of life. */
export class Agents {
  readonly #deps: OperationDependencies;

  constructor(deps: OperationDependencies) {
    this.#deps = deps;
  }

  /** It replaces any earlier card of that name. */
  async register(context: RequestContext, registration: Registration): Promise<void> {
    const { registry, limits, node, spreadDefinitions } = this.#deps;
    const { tenant } = context;
    const { name, url = null, options = {}, unit = null, sessions, owner } = registration;
    await checkIsAgent(this.#deps, context, name, 'register agent');
    if (owner !== undefined) checkLabel(owner, 'mesh.owner');
    if (!context.isOperator && (owner ?? context.principal) !== context.principal)
      throw new MeshError('FORBIDDEN', 'forbidden: only an operator may give an agent to another');
    if (url !== null) checkUrl(this.#deps.egress, url);
    if (url !== null && isShortened(url))
      throw new MeshError('INVALID_REQUEST', 'url lacks its path; give the whole URL');
    checkHeaders(options.headers ?? {}, 'mesh.headers');
    const card = toJsonText(registration.card, 'the card', {
      ...limits,
      eventBytes: CARD_BYTES_MAX,
    });
    const agent = {
      tenant,
      name,
      card,
      url,
      options,
      unit,
      registeredBy: context.subject?.principal ?? null,
      ...(url !== null && context.owner && { urlSetBy: context.owner }),
      ...(sessions && { sessions }),
    };

    const isNew = !(await registry.find(tenant, name));
    if (isNew && registry.agents(tenant).length >= AGENTS_MAX)
      throw new MeshError('INVALID_REQUEST', `there are ${AGENTS_MAX} agents already; delete some`);
    await claimName(this.#deps, context, name, owner);
    if (!sessions) await useTopic({ ...this.#deps, autoCreate: true }, tenant, inboxOf(name));
    await registry.change(tenant, name, (current) => {
      const described = current?.url === url && current.described;
      const headers = options.headers ?? headersKept(current, url, context);
      const next = {
        ...agent,
        ...(described && { described }),
        ...(headers && { options: { ...options, headers } }),
      };
      return isDeepStrictEqual(current, next) ? current : next;
    });
    await Promise.all([
      spreadDefinitions(null),
      node.ask(agentAddress(tenant, name), 'seen', null),
    ]);
  }

  /** Its inbox stays, and its tasks go on until they end. An agent of another unit is not found. */
  async remove(context: RequestContext, name: string, unit?: Agent['unit']): Promise<void> {
    const { registry, spreadDefinitions } = this.#deps;
    await checkIsAgent(this.#deps, context, name, 'delete agent');
    await registry.change(context.tenant, name, (current) => {
      if (!current || (unit && current.unit && !isDeepStrictEqual(unit, current.unit)))
        throw agentNotFound(name);
      return undefined;
    });
    await Promise.all([spreadDefinitions(null), clearAway(this.#deps, context.tenant, name)]);
  }

  async heartbeat(context: RequestContext, name: string, load?: number): Promise<void> {
    const { registry, node } = this.#deps;
    await checkIsAgent(this.#deps, context, name, 'heartbeat');
    if (!(await registry.find(context.tenant, name))) throw agentNotFound(name);
    await node.ask(agentAddress(context.tenant, name), 'seen', load ?? null);
  }

  /** Those that the caller may send tasks to. */
  async list(context: RequestContext): Promise<Agent[]> {
    const { gate, registry } = this.#deps;
    await gate.check(context, {
      operation: 'A2A',
      action: 'list agents',
      isRead: true,
      charges: ONE_REQUEST,
    });
    await registry.fresh();
    return registry
      .agents(context.tenant)
      .filter(({ name, sessions }) => !sessions && mayUse(this.#deps, context, name));
  }

  async find(context: RequestContext, name: string): Promise<Agent> {
    const { gate, registry } = this.#deps;
    const topic = inboxOf(name);
    await gate.check(context, {
      operation: 'A2A',
      action: 'show agent',
      topic,
      isRead: true,
      charges: ONE_REQUEST,
    });
    const agent = await registry.find(context.tenant, name);
    if (!agent) throw agentNotFound(name);
    return agent;
  }

  /** For an agent that `list` or `find` has given. One that the mesh calls needs no heartbeats. */
  async statusOf(agent: Agent): Promise<AgentStatus> {
    const { node, clock, bridge } = this.#deps;
    const report = await node.ask(agentAddress(agent.tenant, agent.name), 'stats', null);
    if (agent.url !== null) return { ...report, agent, ...bridge.healthOf(agent) };
    const isOnline = clock.now() - (report.seenAtMs ?? -Infinity) < OFFLINE_AFTER_MS;
    return { ...report, agent, isOnline };
  }
}
