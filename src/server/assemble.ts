import type { ActorNode } from '../actors/node.js';
import type { TopicsNotice } from '../actors/topics/dependencies.js';
import { recordMissingOwners } from '../agents/ownership.js';
import { Directory } from '../agents/registry.js';
import { connectorStoreOf } from '../connectors/control/store.js';
import type { MeshParts } from '../mesh/dependencies.js';
import { Mesh } from '../mesh/index.js';
import { hasCode, messageOf } from '../model/errors.js';
import { Gate, type GateParts, type GateSettings } from '../security/gate/index.js';
import { Policy } from '../security/gate/stored-policy.js';
import { Usage, type UsageReport } from '../security/gate/usage.js';
import type { Storage } from '../storage/ports/index.js';

type MadeHere =
  'gate' | 'policy' | 'directory' | 'connectorStore' | 'loadPlugins' | 'freeBytes' | 'mailboxDepth';

export interface Assembly
  extends Omit<MeshParts, MadeHere>, Pick<GateParts, 'filters' | 'quotas' | 'audit'> {
  readonly node: ActorNode;
  readonly storage: Storage;
  readonly gateSettings: GateSettings;
}

/** Puts the gate and the facade on top of a node. The simulator uses it as the server does. */
export async function assemble(
  parts: Assembly,
): Promise<{ mesh: Mesh; gate: Gate; close: () => void }> {
  const { node, storage, catalog, clock, logger } = parts;
  const [policy, directory] = await Promise.all([
    Policy.open(storage.meta),
    Directory.open(storage.meta),
  ]);
  await recordMissingOwners({ catalog, directory }).catch((error: unknown) => {
    // A full disk must not keep the mesh from starting, since only a running mesh can free it.
    if (!hasCode(error, 'STORAGE_FULL')) throw error;
    logger.error(
      { cause: messageOf(error) },
      "no room to record the agents' owners; their inboxes stay closed until they register again",
    );
  });
  const report = node.council.define('usage', (heard: UsageReport) => usage.hear(heard));
  const usage: Usage = new Usage(
    clock,
    node.processId,
    storage.capabilities.shared ? (own) => void report(own) : undefined,
  );
  const gate = new Gate({ ...parts, usage, shared: policy, owners: catalog }, parts.gateSettings);

  const spreadAcl = () => {
    const principals = gate.rules.principals?.map(({ name, tenant, roles, scopes }) => ({
      name,
      tenant,
      roles,
      scopes,
    }));
    const isClosed = !gate.isOpen;
    node.notifyWorkers({ acl: gate.rules.acl, principals, isClosed } satisfies TopicsNotice);
    catalog.announce();
  };
  spreadAcl();
  gate.onChange(spreadAcl);
  let { ownerChanges } = catalog;
  catalog.onChange(() => {
    if (ownerChanges !== catalog.ownerChanges) gate.reviewInboxes();
    ({ ownerChanges } = catalog);
  });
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

  const mesh = new Mesh({
    ...parts,
    gate,
    policy,
    directory,
    connectorStore: connectorStoreOf(storage.meta),
    loadPlugins: () => import('../connectors/control/validation.js'),
    freeBytes: () => storage.freeBytes(),
    mailboxDepth: () => storage.mailbox.depth(),
  });
  const close = () => {
    usage.close();
    policy.close();
    directory.close();
  };
  return { mesh, gate, close };
}
