import { type Definition, groupOf } from '../../model/connectors/definition.js';
import { isWildcard } from '../../model/names.js';
import type { Access, RequestContext } from '../../security/gate/index.js';
import type { OperationDependencies } from '../dependencies.js';

const CONNECTOR_ROLE = 'connector';

/**
 * Passes the gate on a connector's behalf. The ACL does not apply to an operator, so there it judges
 * the connector instead, as a principal named by its clientId.
 */
export async function checkConnector(
  { gate }: OperationDependencies,
  context: RequestContext,
  definition: Definition | null | undefined,
  access: Pick<Access, 'action' | 'target' | 'isRead'>,
): Promise<void> {
  const objection = () => {
    if (!definition || !context.isOperator || access.isRead) return undefined;
    const principal = groupOf(definition);
    const who = { tenant: context.tenant, principal, roles: [CONNECTOR_ROLE], scopes: [] };
    // It consumes with the admin token, so the topics of a pattern are not judged one by one later.
    if (gate.acl.allowsAll(who, 'CONNECTOR', definition.topic)) return undefined;
    const where = isWildcard(definition.topic) ? 'all that this topic could match' : 'this topic';
    return `the ACL does not allow CONNECTOR on ${where} to ${principal} or role:${CONNECTOR_ROLE}`;
  };
  await gate.check(context, {
    ...access,
    operation: 'CONNECTOR',
    topic: definition?.topic,
    objection: () => Promise.resolve(objection()),
  });
}
