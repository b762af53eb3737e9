import { partitionAddresses } from '../../actors/topics/protocol.js';
import { entryOf } from '../../lib/collections.js';
import { checkTopicName } from '../../model/names.js';
import type { RequestContext } from '../../security/gate/index.js';
import { removeClient } from '../consume/clients.js';
import { Operations } from '../dependencies.js';

/** The subscriptions as EventMesh's admin routes see them: by client. */
export class ClientAdmin extends Operations {
  /** The members of a group each have the whole group's backlog pending. */
  async list(
    context: RequestContext,
    topic?: string,
  ): Promise<{ clientId: string; pending: number }[]> {
    const { gate, catalog, backlogs } = this.deps;
    const { tenant } = context;
    await gate.checkAdmin(context, { action: 'list clients', topic, isRead: true });
    await catalog.fresh();
    const subscriptions =
      topic === undefined ? catalog.subscriptions(tenant) : catalog.subscriptionsTo(tenant, topic);
    const clients = new Map<string, { clientId: string; pending: number }>();
    for (const { subscription, backlog } of await backlogs.measure(tenant, subscriptions)) {
      for (const clientId of catalog.membersOf(subscription)) {
        entryOf(clients, clientId, () => ({ clientId, pending: 0 })).pending += backlog;
      }
    }
    return [...clients.values()];
  }

  /** For each client and partition, the offset before which all is settled. */
  async offsets(context: RequestContext, name: string) {
    const { gate, catalog, node } = this.deps;
    const { tenant } = context;
    await gate.checkAdmin(context, { action: 'list offsets', topic: name, isRead: true });
    checkTopicName(name);
    await catalog.fresh();
    const topic = catalog.topic(tenant, name);
    const asked = (topic ? partitionAddresses(topic) : []).flatMap((address, partition) =>
      catalog.subscriptionsTo(tenant, name).map(async (subscription) => {
        const { settledBefore: offset } = await node.ask(
          address,
          'describeCursor',
          subscription.incarnation,
        );
        return catalog.membersOf(subscription).map((clientId) => ({ clientId, partition, offset }));
      }),
    );
    return (await Promise.all(asked)).flat();
  }

  /** Takes a client off all its subscriptions, and frees its id. Resolves to how many it had. */
  async reject(context: RequestContext, clientId: string): Promise<number> {
    await this.deps.gate.checkAdmin(context, { action: 'reject client', clientId });
    return removeClient(this.deps, context, { clientId });
  }
}
