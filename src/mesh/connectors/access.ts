import { type Definition, groupOf } from '../../model/connector.js';
import type { Access, RequestContext } from '../../security/gate/index.js';
import type { Core } from '../core.js';

const CONNECTOR_ROLE = 'connector';

/**
 * Passes the gate on a connector's behalf. The ACL does not apply to an operator, so there it judges
 * the connector instead, as a principal named by its clientId.
 */
export async function checkConnector(
  { gate }: Core,
  context: RequestContext,
  definition: Definition | null | undefined,
  access: Pick<Access, 'action' | 'target' | 'isRead'>,
): Promise<void> {
  const objection = () => {
    if (!definition || !context.isOperator || access.isRead) return undefined;
    const principal = groupOf(definition);
    const who = { tenant: context.tenant, principal, roles: [CONNECTOR_ROLE], scopes: [] };
    if (gate.acl.allows(who, 'CONNECTOR', definition.topic)) return undefined;
    return `the ACL does not allow CONNECTOR on this topic to ${principal} or role:${CONNECTOR_ROLE}`;
  };
  await gate.check(context, {
    ...access,
    operation: 'CONNECTOR',
    topic: definition?.topic,
    objection: () => Promise.resolve(objection()),
  });
}
