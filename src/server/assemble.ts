import { OwnerMirror } from '../agents/owner-mirror.js';
import { recordMissingOwners } from '../agents/ownership.js';
import { AgentRegistry } from '../agents/registry.js';
import { SendBudget, WEBHOOKS_SHARE } from '../delivery/budget/send-budget.js';
import { messageOf } from '../lib/errors.js';
import type { MeshDependencies } from '../mesh/dependencies.js';
import { Mesh } from '../mesh/index.js';
import { hasCode } from '../model/errors.js';
import type { AclRules } from '../security/gate/acl.js';
import { Gate, type GateDependencies, type GateSettings } from '../security/gate/index.js';
import { StoredPolicy } from '../security/gate/stored-policy.js';
import { Usage, type UsageReport } from '../security/gate/usage.js';

interface AssemblyDependencies
  extends
    Omit<MeshDependencies, 'gate' | 'policy' | 'registry' | 'sendBudget'>,
    Pick<GateDependencies, 'filters' | 'quotas' | 'audit'> {
  readonly gateSettings: GateSettings;
}

/** Puts the gate and the operations on top of a node. The simulator uses it as the server does. */
export async function assemble(
  deps: AssemblyDependencies,
): Promise<{ mesh: Mesh; gate: Gate; close: () => void }> {
  const { node, storage, catalog, clock, logger } = deps;
  const owners = new OwnerMirror(catalog);
  const [policy, registry] = await Promise.all([
    StoredPolicy.open(storage.meta),
    AgentRegistry.open(storage.meta, owners),
  ]);
  await recordMissingOwners({ catalog, registry }).catch((error: unknown) => {
    // A full disk must not keep the mesh from starting, since only a running mesh can free it.
    if (!hasCode(error, 'STORAGE_FULL')) throw error;
    logger.error(
      { cause: messageOf(error) },
      "no room to record the agents' owners; their inboxes stay closed until they register again",
    );
  });
  const report = node.scatterGather.define('usage', (other: UsageReport) => usage.receive(other));
  const usage: Usage = new Usage(
    clock,
    node.processId,
    storage.capabilities.shared ? (own) => void report(own) : undefined,
  );
  const gate = new Gate({ ...deps, usage, shared: policy, owners }, deps.gateSettings);

  const spreadAcl = () => {
    const principals = gate.rules.principals?.map(({ name, tenant, roles, scopes }) => ({
      name,
      tenant,
      roles,
      scopes,
    }));
    const isClosed = !gate.isOpen;
    node.notifyWorkers({ acl: gate.rules.acl, principals, isClosed } satisfies AclRules);
    catalog.announceRules();
  };
  spreadAcl();
  gate.onChange(spreadAcl);
  owners.onChange = (agent) => gate.reviewInbox(agent);
  policy.onOwner((tenant, clientId) => catalog.announceClient(tenant, clientId));
  const warnIfOverridden = () => {
    const ignored = (['principals', 'acl', 'quotas'] as const).filter(
      (part) => policy.rules[part] && gate.settings[part],
    );
    if (ignored.length > 0)
      logger.warn(
        { ignored },
        'these settings of the gate do not count: rules from /admin/gate take their place',
      );
  };
  warnIfOverridden();
  gate.onChange(warnIfOverridden);
  policy.onRules(() => {
    try {
      gate.reload();
    } catch (error) {
      logger.error(
        { cause: messageOf(error) },
        "the shared rules do not fit this node's settings; the old ones stay",
      );
    }
  });

  const maxBytes = deps.limits.sendingBytes * (1 - WEBHOOKS_SHARE);
  const sendBudget = new SendBudget({ maxBytes, clock, logger });
  const mesh = new Mesh({ ...deps, gate, policy, registry, sendBudget });
  const close = () => {
    usage.close();
    policy.close();
    registry.close();
  };
  return { mesh, gate, close };
}
