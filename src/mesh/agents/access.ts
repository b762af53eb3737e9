import { objectionToCard, ownerOf } from '../../agents/ownership.js';
import { checkAgentName, inboxOf } from '../../model/agents/agent.js';
import type { Charge, RequestContext } from '../../security/gate/index.js';
import type { OperationDependencies } from '../dependencies.js';

// The ACL knows an agent by its inbox: A2A on that lets a caller use the agent, and SUBSCRIBE lets
// it act as the agent. With no ACL anyone may use it, and only its owner may act as it.

export const ONE_REQUEST = (): Charge[] => [{ resource: 'THROUGHPUT', amount: 1 }];

/** Passes the gate for what only the agent itself may do to its card. */
export async function checkIsAgent(
  deps: OperationDependencies,
  context: RequestContext,
  name: string,
  action: string,
): Promise<void> {
  await deps.gate.check(context, {
    operation: 'SUBSCRIBE',
    action,
    topic: inboxOf(name),
    isOfCard: true,
    objection: () => objectionToCard(deps, context, name),
  });
  checkAgentName(name);
}

/** Whether the caller is the agent's owner, and may still read its inbox. */
export async function isOwner(
  deps: OperationDependencies,
  context: RequestContext,
  name: string,
): Promise<boolean> {
  const { tenant, principal, subject } = context;
  const owner = await ownerOf(deps, tenant, name);
  const isOwn = owner ? owner.principal === principal : deps.gate.isOpen;
  return isOwn && deps.gate.acl.allows(subject, 'SUBSCRIBE', inboxOf(name));
}

export function mayUse(
  { gate }: OperationDependencies,
  { subject }: RequestContext,
  agent: string,
): boolean {
  return gate.acl.allows(subject, 'A2A', inboxOf(agent));
}
