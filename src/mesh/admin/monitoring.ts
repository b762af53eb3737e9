import { shardOf } from '../../actors/runtime/address.js';
import { agentAddress } from '../../actors/tasks/protocol.js';
import { partitionAddresses, subscriptionAddress } from '../../actors/topics/protocol.js';
import { sendReadings } from '../../delivery/budget/send-stats.js';
import { ignore, settlesWithin } from '../../lib/async.js';
import { sum } from '../../lib/collections.js';
import { DEFAULT_TENANT } from '../../model/names.js';
import { eventMeshCounts, eventMeshReadings } from '../../observability/eventmesh-metrics.js';
import { backlogReadings, nodeReadings, processValues } from '../../observability/readings.js';
import type { RequestContext } from '../../security/gate/index.js';
import { Operations } from '../dependencies.js';

/** A scrape during an outage leaves the backlogs out rather than failing. */
const BACKLOGS_WAIT_MS = 5000;

/** The figures of the mesh. */
export class Monitoring extends Operations {
  readonly #askTotals = this.deps.node.scatterGather.define('totals', (tenant: string) =>
    this.deps.meter.totalsOf(tenant),
  );

  /** The deliveries that this node's consumers have open. */
  get openDeliveries(): number {
    return sum(this.deps.streams, ({ open }) => open) + this.deps.polls.open;
  }

  /** This node's metrics for all tenants. Each subscription is reported by the node that owns it. */
  async scrape(context: RequestContext): Promise<string> {
    const { gate, catalog, node, meter, openRequests, storage } = this.deps;
    await gate.checkAdmin(context, { action: 'metrics', isRead: true });
    const own = this.#ownShards();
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
    return meter.render([
      ...backlogReadings(backlogs),
      ...nodeReadings({
        actormesh_mailbox_depth: await storage.mailbox.depth(),
        actormesh_disk_free_bytes: await storage.freeBytes(),
        actormesh_open_requests: openRequests.size,
        actormesh_pending_publish_bytes: this.deps.admission.bytes,
        actormesh_nodes: node.describe().nodes.length,
        actormesh_shards: own.size,
        ...processValues(),
      }),
      ...sendReadings(this.deps.sendBudget.stats, this.deps.webhookStats ?? []),
      ...eventMeshReadings(await this.#eventMeshCounts()),
    ]);
  }

  async eventMeshCounts(context: RequestContext) {
    await this.deps.gate.checkAdmin(context, { action: 'metrics', isRead: true });
    return this.#eventMeshCounts();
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
  ownPartitions(): Record<string, number[] | 'all'> | undefined {
    const { catalog, gate, node } = this.deps;
    if (!gate.isOpen || node.describe().nodes.length === 1) return undefined;
    const own = this.#ownShards();
    return Object.fromEntries(
      catalog.topics(DEFAULT_TENANT).map((topic) => {
        const held = partitionAddresses(topic).flatMap((address, index) =>
          own.has(shardOf(address)) ? index : [],
        );
        return [topic.name, held.length === topic.partitions ? 'all' : held];
      }),
    );
  }

  async #eventMeshCounts() {
    const { registry, openTasks, meter } = this.deps;
    const own = this.#ownShards();
    // Only the agents that this node owns, so that the nodes' figures add up.
    const counts = registry
      .all()
      .filter(({ tenant, name }) => own.has(shardOf(agentAddress(tenant, name))))
      .map((agent) => openTasks.ofAgent(agent, true));
    const tasks = sum(await Promise.all(counts), (count) => count);
    return eventMeshCounts(meter, this.openDeliveries, tasks);
  }

  #ownShards(): Set<number> {
    const { self, shards } = this.deps.node.describe();
    return new Set(shards.filter(({ node }) => node === self).map(({ shard }) => shard));
  }

  async #inTime<T>(measure: () => Promise<T>): Promise<T | undefined> {
    const measuring = measure().catch(ignore);
    return (await settlesWithin(this.deps.clock, BACKLOGS_WAIT_MS, measuring))
      ? ((await measuring) ?? undefined)
      : undefined;
  }
}
