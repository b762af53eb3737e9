import { taskAddress } from '../../actors/agents/protocol.js';
import { inboxOf } from '../../model/agents/agent.js';
import { TASK_ID, type TaskSummary } from '../../model/agents/task.js';
import type { Charge, RequestContext } from '../../security/gate/index.js';
import type { Core } from '../core.js';

// The ACL knows an agent by its inbox: A2A on that lets a caller use it, and SUBSCRIBE be it.

export const ONE_REQUEST = (): Charge[] => [{ resource: 'THROUGHPUT', amount: 1 }];

export async function summaryOf(
  { node }: Core,
  { tenant }: RequestContext,
  id: string,
): Promise<TaskSummary | null> {
  return TASK_ID.test(id) ? node.ask(taskAddress(tenant, id), 'summary', null) : null;
}

export function mayUse({ gate }: Core, { subject }: RequestContext, agent: string): boolean {
  return gate.acl.allows(subject, 'A2A', inboxOf(agent));
}
