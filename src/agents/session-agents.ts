import { agentAddress } from '../actors/tasks/protocol.js';
import { type Agent, inboxOf, OFFLINE_AFTER_MS } from '../model/agents/agent.js';
import { MeshError } from '../model/errors.js';
import type { RequestContext } from '../security/gate/index.js';
import type { AgentDependencies } from './dependencies.js';
import { noteDeletion } from './ownership.js';

/** EventMesh's agent takes a new id at each start, so those that were killed would pile up. */
const FORGET_AFTER_MS = 24 * 3_600_000;

/** The least busy agent that is ready for the model, and that the caller may use. */
export async function chooseAgent(
  deps: AgentDependencies,
  context: RequestContext,
  model: string | undefined,
): Promise<string> {
  const { registry, gate, node, clock } = deps;
  await registry.fresh();
  const candidates = registry.agents(context.tenant).map(async (agent) => {
    const { tenant, name, sessions } = agent;
    if (!sessions || !gate.acl.allows(context.subject, 'A2A', inboxOf(name))) return [];
    const { seenAtMs, load } = await node.ask(agentAddress(tenant, name), 'stats', null);
    const silentMs = clock.now() - (seenAtMs ?? clock.now());
    if (silentMs > FORGET_AFTER_MS) await forget(deps, agent);
    const { isReady, capacity, models } = sessions;
    const fits = model === undefined || models.length === 0 || models.includes(model);
    const isFree = isReady && silentMs < OFFLINE_AFTER_MS && load < capacity;
    // Chance decides among equals.
    return fits && isFree ? [{ name, rank: load + clock.random() }] : [];
  });
  const [chosen] = (await Promise.all(candidates)).flat().sort((a, b) => a.rank - b.rank);
  if (chosen) return chosen.name;
  const wanted = model === undefined ? '' : ` for the model ${JSON.stringify(model)}`;
  throw new MeshError('OVERLOADED', `no agent is ready and free${wanted}`);
}

async function forget(deps: AgentDependencies, { tenant, name }: Agent): Promise<void> {
  await deps.registry.change(tenant, name, (current) => (current?.sessions ? undefined : current));
  await noteDeletion(deps, tenant, name);
}
