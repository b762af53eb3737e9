import { isDeepStrictEqual } from 'node:util';
import { agentAddress, type AgentReport } from '../../actors/tasks/protocol.js';
import { mayUse, noteDeletion } from '../../agents/ownership.js';
import { type Registration, storeAgent } from '../../agents/registration.js';
import { agentNotFound } from '../../agents/registry.js';
import { type Agent, OFFLINE_AFTER_MS } from '../../model/agents/agent.js';
import type { RequestContext } from '../../security/gate/index.js';
import { Operations } from '../dependencies.js';
import { checkIsAgent, useAccess } from './access.js';

export interface AgentStatus extends AgentReport {
  readonly agent: Agent;
  readonly isOnline: boolean;
  /** Why the server at its URL cannot be reached. */
  readonly outage?: string | null;
}

/** The agents' cards, and their heartbeats. */
export class Agents extends Operations {
  /** It replaces any earlier card of that name. */
  async register(context: RequestContext, registration: Registration): Promise<void> {
    const { node, spreadDefinitions } = this.deps;
    const { name } = registration;
    await checkIsAgent(this.deps, context, name, 'register agent');
    await storeAgent(this.deps, context, registration);
    await Promise.all([
      spreadDefinitions(null),
      node.ask(agentAddress(context.tenant, name), 'seen', null),
    ]);
  }

  /** Its inbox stays, and its tasks go on until they end. An agent of another unit is not found. */
  async remove(context: RequestContext, name: string, unit?: Agent['unit']): Promise<void> {
    const { registry, spreadDefinitions } = this.deps;
    await checkIsAgent(this.deps, context, name, 'delete agent');
    await registry.change(context.tenant, name, (current) => {
      if (!current || (unit && current.unit && !isDeepStrictEqual(unit, current.unit)))
        throw agentNotFound(name);
      return undefined;
    });
    await Promise.all([spreadDefinitions(null), noteDeletion(this.deps, context.tenant, name)]);
  }

  async heartbeat(context: RequestContext, name: string, load?: number): Promise<void> {
    const { registry, node } = this.deps;
    await checkIsAgent(this.deps, context, name, 'heartbeat');
    if (!(await registry.find(context.tenant, name))) throw agentNotFound(name);
    await node.ask(agentAddress(context.tenant, name), 'seen', load ?? null);
  }

  /** Those that the caller may send tasks to. */
  async list(context: RequestContext): Promise<Agent[]> {
    const { gate, registry } = this.deps;
    await gate.check(context, useAccess('list agents', { isRead: true }));
    await registry.fresh();
    return registry
      .agents(context.tenant)
      .filter(({ name, sessions }) => !sessions && mayUse(this.deps, context, name));
  }

  async find(context: RequestContext, name: string): Promise<Agent> {
    const { gate, registry } = this.deps;
    await gate.check(context, useAccess('show agent', { agent: name, isRead: true }));
    const agent = await registry.find(context.tenant, name);
    if (!agent) throw agentNotFound(name);
    return agent;
  }

  /** For an agent that `list` or `find` has given. One that the mesh calls needs no heartbeats. */
  async statusOf(agent: Agent): Promise<AgentStatus> {
    const { node, clock, bridge } = this.deps;
    const report = await node.ask(agentAddress(agent.tenant, agent.name), 'stats', null);
    if (agent.url !== null) return { ...report, agent, ...bridge.healthOf(agent) };
    const isOnline = clock.wallMs() - (report.seenAtMs ?? -Infinity) < OFFLINE_AFTER_MS;
    return { ...report, agent, isOnline };
  }
}
