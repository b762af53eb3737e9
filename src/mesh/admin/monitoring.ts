import { shardOf } from '../../actors/runtime/address.js';
import { agentAddress } from '../../actors/tasks/protocol.js';
import {
  partitionAddresses,
  PARTITIONS_ASKED_AT_ONCE,
  subscriptionAddress,
} from '../../actors/topics/protocol.js';
import { allUsedAddresses } from '../../actors/topics/schedule/used-slots.js';
import type { ClusterView } from '../../actors/threads/services.js';
import { ignore, settlesWithin } from '../../lib/async.js';
import { sum } from '../../lib/collections.js';
import { mapConcurrently } from '../../lib/concurrency.js';
import { DEFAULT_TENANT } from '../../model/names.js';
import { backlogReadings, scheduledReadings } from '../../observability/readings.js';
import type { RequestContext } from '../../security/gate/index.js';
import { Operations } from '../dependencies.js';

/** A scrape during an outage leaves the backlogs out rather than failing. */
const BACKLOGS_WAIT_MS = 5000;

/** The figures of the mesh. */
export class Monitoring extends Operations {
  readonly #askTotals = this.deps.node.defineQuery('totals', (tenant: string) =>
    this.deps.metrics.totalsOf(tenant),
  );

  /** The deliveries that this node's consumers have open. */
  openDeliveries(): Promise<number> {
    return this.deps.metrics.openDeliveries();
  }

  /** This node's metrics for all tenants. Each subscription is reported by the node that owns it. */
  async scrape(context: RequestContext): Promise<string> {
    const { gate, catalog, node, metrics } = this.deps;
    await gate.checkAdmin(context, { action: 'metrics', isRead: true });
    const view = await node.describe();
    const own = ownShards(view);
    const counting = this.#inTime(() => this.#countScheduled(own));
    const backlogs = await this.#inTime(async () => {
      await catalog.fresh();
      const measured = catalog.tenants().map((tenant) =>
        this.deps.backlogs.measure(
          tenant,
          catalog
            .subscriptions(tenant)
            .filter(({ id }) => own.has(shardOf(subscriptionAddress(tenant, id)))),
        ),
      );
      return (await Promise.all(measured)).flat();
    });
    return metrics.render({
      backlogs: [...backlogReadings(backlogs), ...scheduledReadings(await counting)],
      openTasks: await this.#openTasks(own),
      nodes: view.nodes.length,
      shards: own.size,
    });
  }

  async eventMeshCounts(context: RequestContext) {
    const { gate, node, metrics } = this.deps;
    await gate.checkAdmin(context, { action: 'metrics', isRead: true });
    return metrics.eventMeshCounts(await this.#openTasks(ownShards(await node.describe())));
  }

  /** `totals` are each node's since it started. `backlogs` is null while they cannot be measured. */
  async overview(context: RequestContext) {
    const { catalog, backlogs, gate } = this.deps;
    const { tenant } = context;
    await gate.checkAdmin(context, { action: 'overview', isRead: true });
    const [totals, measured] = await Promise.all([
      this.#askTotals(tenant),
      this.#inTime(() => backlogs.measure(tenant, catalog.subscriptions(tenant))),
    ]);
    const named = gate.rules.principals?.map((principal) => principal.tenant) ?? [];
    const tenants = [...new Set([tenant, ...catalog.tenants(), ...named])].sort();
    return { isReadOnly: context.isReadOnly, tenants, totals, backlogs: measured ?? null };
  }

  /** EventMesh's health check lists this to anyone, so it is given only while the mesh is open. */
  async ownPartitions(): Promise<Record<string, number[] | 'all'> | undefined> {
    const { catalog, gate, node } = this.deps;
    const view = await node.describe();
    if (!gate.isOpen || view.nodes.length === 1) return undefined;
    const own = ownShards(view);
    return Object.fromEntries(
      catalog.topics(DEFAULT_TENANT).map((topic) => {
        const held = partitionAddresses(topic).flatMap((address, index) =>
          own.has(shardOf(address)) ? index : [],
        );
        return [topic.name, held.length === topic.partitions ? 'all' : held];
      }),
    );
  }

  /** Only of the agents that this node owns, so that the nodes' figures add up. */
  async #openTasks(own: ReadonlySet<number>): Promise<number> {
    const { registry, openTasks } = this.deps;
    const counts = registry
      .all()
      .filter(({ tenant, name }) => own.has(shardOf(agentAddress(tenant, name))))
      .map((agent) => openTasks.ofAgent(agent, true));
    return sum(await Promise.all(counts), (count) => count);
  }

  /** Only of the actors that this node owns, for the same reason. */
  async #countScheduled(own: ReadonlySet<number>) {
    const { catalog, node, storage } = this.deps;
    await catalog.fresh();
    const used = await allUsedAddresses(storage.meta, catalog);
    return mapConcurrently(
      used.filter(({ address }) => own.has(shardOf(address))),
      PARTITIONS_ASKED_AT_ONCE,
      async ({ topic, address }) => ({
        topic,
        ...(await node.ask(address, 'count', { exactly: false })),
      }),
    );
  }

  async #inTime<T>(measure: () => Promise<T>): Promise<T | undefined> {
    const measuring = measure().catch(ignore);
    return (await settlesWithin(this.deps.clock, BACKLOGS_WAIT_MS, measuring))
      ? ((await measuring) ?? undefined)
      : undefined;
  }
}

function ownShards({ self, shards }: ClusterView): Set<number> {
  return new Set(shards.filter(({ node }) => node === self).map(({ shard }) => shard));
}
