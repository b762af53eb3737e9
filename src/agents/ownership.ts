import { agentAddress } from '../actors/tasks/protocol.js';
import { partitionAddresses } from '../actors/topics/protocol.js';
import { ignore } from '../lib/async.js';
import { type AgentOwner, inboxOf } from '../model/agents/agent.js';
import { MeshError } from '../model/errors.js';
import { ANONYMOUS } from '../model/identity.js';
import { deadLetterTopicOf } from '../model/names.js';
import type { RequestContext } from '../security/gate/index.js';
import type { AgentDependencies } from './dependencies.js';

// An agent's name belongs to the principal that registered it. That outlasts the card, since the
// inbox and the tasks do.

/** By then a deleted agent's sessions, and the prompts that it left unread, have expired. */
const HELD_AFTER_DELETION_MS = 24 * 3_600_000;
const NOT_OWNER = 'the agent belongs to another principal, or to the operators';

/** Undefined if nobody owns it, as when it was registered while the mesh was open. */
async function ownerOf(
  { registry }: Pick<AgentDependencies, 'registry'>,
  tenant: string,
  name: string,
): Promise<AgentOwner | undefined> {
  const recorded = registry.owners.agentOwner(tenant, name);
  if (recorded) return recorded;
  const card = await registry.find(tenant, name);
  if (!card || card.registeredBy === ANONYMOUS) return undefined;
  return { tenant, name, principal: card.registeredBy };
}

export function mayUse({ gate }: AgentDependencies, { subject }: RequestContext, agent: string) {
  return gate.acl.allows(subject, 'A2A', inboxOf(agent));
}

/** Whether the caller is the agent's owner, and may still read its inbox. */
export async function isOwner(deps: AgentDependencies, context: RequestContext, name: string) {
  const { tenant, principal, subject } = context;
  const owner = await ownerOf(deps, tenant, name);
  const isOwn = owner ? owner.principal === principal : deps.gate.isOpen;
  return isOwn && deps.gate.acl.allows(subject, 'SUBSCRIBE', inboxOf(name));
}

/** Why a principal may not register this name or change its card, where no ACL decides that. */
export async function objectionToCard(
  deps: AgentDependencies,
  { tenant, principal, isOperator }: RequestContext,
  name: string,
): Promise<string | undefined> {
  const { catalog, registry, gate } = deps;
  if (isOperator || !gate.acl.guardsAgents) return undefined;
  if (registry.owners.agentOwner(tenant, name)?.principal === principal) return undefined;
  await catalog.fresh();
  const owner = await ownerOf(deps, tenant, name);
  if (owner)
    return owner.principal === principal || (await isAbandoned(deps, owner))
      ? undefined
      : NOT_OWNER;
  if ((await registry.find(tenant, name)) || !(await hasHadTasks(deps, tenant, name)))
    return undefined;
  return "the inbox has an earlier agent's tasks; an operator can register it with mesh.owner";
}

/** Makes the name the caller's, or that of the principal to whom an operator gives it. */
export async function claimName(
  deps: AgentDependencies,
  { tenant, subject }: RequestContext,
  name: string,
  givenTo: string | undefined,
): Promise<void> {
  const { catalog, registry, gate } = deps;
  if (subject && gate.isOpen) return;
  await catalog.fresh();
  const known = await ownerOf(deps, tenant, name);
  if (!known || known.deletedAtMs !== undefined) await releaseAbandoned(deps, tenant);
  await registry.changeOwner(tenant, name, (recorded) => {
    const current = recorded ?? (known?.deletedAtMs === undefined ? known : undefined);
    const principal = givenTo ?? subject?.principal ?? current?.principal ?? null;
    // Another may have come first since the gate was passed.
    if (subject && gate.acl.guardsAgents && current && current.principal !== principal)
      throw new MeshError('FORBIDDEN', `forbidden: ${NOT_OWNER}`);
    const isSame = recorded?.principal === principal && recorded.deletedAtMs === undefined;
    return isSame ? recorded : { tenant, name, principal };
  });
}

/** For an agent whose card has just been deleted. A failure costs a few rows, and undoes nothing. */
export async function noteDeletion(deps: AgentDependencies, tenant: string, name: string) {
  const { registry, node, clock } = deps;
  await registry
    .changeOwner(tenant, name, (owner) => owner && { ...owner, deletedAtMs: clock.wallMs() })
    .catch(ignore);
  await node.ask(agentAddress(tenant, name), 'deleted', null).catch(ignore);
}

/** For cards that were stored before their owners were. */
export async function recordMissingOwners(deps: Pick<AgentDependencies, 'catalog' | 'registry'>) {
  const { catalog, registry } = deps;
  await catalog.fresh();
  const recording = registry.all().map(async ({ tenant, name }) => {
    const owner = !registry.owners.agentOwner(tenant, name) && (await ownerOf(deps, tenant, name));
    if (owner) await registry.changeOwner(tenant, name, (recorded) => recorded ?? owner);
  });
  await Promise.all(recording);
  await catalog.fresh();
}

/** EventMesh's session agents take a new name at each start, so their owners would pile up. */
async function releaseAbandoned(deps: AgentDependencies, tenant: string): Promise<void> {
  const { registry } = deps;
  for (const owner of registry.owners.agentOwners(tenant)) {
    if (owner.deletedAtMs === undefined || !(await isAbandoned(deps, owner))) continue;
    await registry.changeOwner(tenant, owner.name, (current) =>
      current?.deletedAtMs === owner.deletedAtMs ? undefined : current,
    );
  }
}

/** Whether nothing is left of a deleted agent that the next owner of its name could read. */
async function isAbandoned(
  deps: AgentDependencies,
  { tenant, name, deletedAtMs = Infinity }: AgentOwner,
) {
  if (deps.clock.wallMs() < deletedAtMs + HELD_AFTER_DELETION_MS) return false;
  if (topicsOf(deps, tenant, name).length > 0) return false;
  return !(await deps.registry.find(tenant, name)) && !(await hasHadTasks(deps, tenant, name));
}

async function hasHadTasks(deps: AgentDependencies, tenant: string, name: string) {
  const { node } = deps;
  const ends = topicsOf(deps, tenant, name)
    .flatMap(partitionAddresses)
    .map((address) => node.ask(address, 'locate', 'latest'));
  if ((await Promise.all(ends)).some((offset) => offset > 0)) return true;
  return (await node.ask(agentAddress(tenant, name), 'stats', null)).tasks > 0;
}

function topicsOf({ catalog }: AgentDependencies, tenant: string, name: string) {
  const names = [inboxOf(name), deadLetterTopicOf(inboxOf(name))];
  return names.flatMap((topic) => catalog.topic(tenant, topic) ?? []);
}
