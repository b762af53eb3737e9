import { objectionToCard } from '../../agents/ownership.js';
import { checkAgentName, inboxOf } from '../../model/agents/agent.js';
import type { Access, Charge, RequestContext } from '../../security/gate/index.js';
import type { OperationDependencies } from '../dependencies.js';

// The ACL knows an agent by its inbox: A2A on that lets a caller use the agent, and SUBSCRIBE lets
// it act as the agent. With no ACL anyone may use it, and only its owner may act as it.

export const ONE_REQUEST = (): Charge[] => [{ resource: 'THROUGHPUT', amount: 1 }];

/** What a caller does with an agent, or without one with all that it may use. It counts as one request. */
export function useAccess(
  action: string,
  { agent, isRead }: { agent?: string; isRead?: boolean } = {},
): Access {
  const topic = agent === undefined ? undefined : inboxOf(agent);
  return { operation: 'A2A', action, topic, isRead, charges: ONE_REQUEST };
}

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
