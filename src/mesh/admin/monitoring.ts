import type { NodeAnswer, QueryNodes } from '../../actors/cluster/scatter-gather.js';
import { shardOf } from '../../actors/runtime/address.js';
import { agentAddress } from '../../actors/tasks/protocol.js';
import { partitionAddresses, subscriptionAddress } from '../../actors/topics/protocol.js';
import type { Backlog } from '../../delivery/backlogs.js';
import { ignore, settlesWithin } from '../../lib/async.js';
import { sum } from '../../lib/collections.js';
import { DEFAULT_TENANT } from '../../model/names.js';
import type { Reading } from '../../observability/metrics.js';
import {
  backlogReadings,
  eventMeshReadings,
  processReadings,
} from '../../observability/readings.js';
import type { RequestContext } from '../../security/gate/index.js';
import type { OperationDependencies } from '../dependencies.js';

/** A scrape during an outage leaves the backlogs out rather than failing. */
const BACKLOGS_WAIT_MS = 5000;

export interface Totals {
  readonly published: number;
  readonly delivered: number;
  readonly acked: number;
  readonly deadLettered: number;
}

export interface Overview {
  readonly isReadOnly: boolean;
  readonly tenants: readonly string[];
  /** What each node has counted for the tenant since it started. */
  readonly totals: readonly NodeAnswer<Totals>[];
  /** Null while they cannot be measured. */
  readonly backlogs: readonly Backlog[] | null;
}

/** The figures of the mesh. */
export class Monitoring {
  readonly #deps: OperationDependencies;
  readonly #openDeliveries: () => number;
  readonly #askTotals: QueryNodes<string, Totals>;

  constructor(deps: OperationDependencies, openDeliveries: () => number) {
    this.#deps = deps;
    this.#openDeliveries = openDeliveries;
    this.#askTotals = deps.node.scatterGather.define('totals', async (tenant: string) => ({
      published: await deps.meter.total('published_events', { tenant }),
      delivered: await deps.meter.total('delivered_events', { tenant }),
      acked: await deps.meter.total('acked_events', { tenant }),
      deadLettered: await deps.meter.total('dead_letters', { tenant }),
    }));
  }

  /** This node's metrics for all tenants. Each subscription is reported by the node that owns it. */
  async scrape(context: RequestContext): Promise<string> {
    const { catalog, node, meter, openRequests, mailboxDepth, freeBytes } = this.#deps;
    await this.#deps.gate.checkAdmin(context, { action: 'metrics', isRead: true });
    const { self, nodes, shards } = node.describe();
    const own = this.#ownShards();
    const backlogs = await this.#inTime(async () => {
      await catalog.fresh();
      const measured = catalog.tenants().map((tenant) =>
        this.#deps.backlogs.measure(
          tenant,
          catalog
            .subscriptions(tenant)
            .filter(({ id }) => own.has(shardOf(subscriptionAddress(tenant, id)))),
        ),
      );
      return (await Promise.all(measured)).flat();
    });
    const gauge = (name: string, help: string, samples: number): Reading => ({
      name: `actormesh_${name}`,
      help,
      samples,
    });
    return meter.render([
      gauge(
        'backlogs_measured',
        'Whether this scrape could reach every partition',
        backlogs ? 1 : 0,
      ),
      ...backlogReadings(backlogs ?? []),
      gauge(
        'mailbox_depth',
        "Letters and local publishes in this node's mailbox",
        await mailboxDepth(),
      ),
      gauge('disk_free_bytes', "Room on the data folder's disk", await freeBytes()),
      gauge('open_requests', 'Streams, tails, polls and requests that are open', openRequests.size),
      gauge('nodes', 'Live nodes, as this one sees them', nodes.length),
      gauge(
        'shards',
        'Shards that this node owns',
        shards.filter((each) => each.node === self).length,
      ),
      ...eventMeshReadings(await this.#eventMeshCounts()),
      ...processReadings(),
    ]);
  }

  async eventMeshCounts(context: RequestContext) {
    await this.#deps.gate.checkAdmin(context, { action: 'metrics', isRead: true });
    return this.#eventMeshCounts();
  }

  async overview(context: RequestContext): Promise<Overview> {
    const { catalog, backlogs, gate } = this.#deps;
    const { tenant } = context;
    await this.#deps.gate.checkAdmin(context, { action: 'overview', isRead: true });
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
    const { catalog, gate, node } = this.#deps;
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
    const { meter } = this.#deps;
    const refused = (code: string) => meter.total('refused_events', { code });
    const finished = (state: string) => meter.total('finished_tasks', { state });
    const decided = (outcome: string) =>
      meter.total('gate_decisions', { operation: 'A2A', outcome });
    const rateLimited = (await refused('RATE_LIMITED')) + (await refused('QUOTA_EXCEEDED'));
    return {
      publishCount: await meter.total('published_events'),
      publishFailed: (await meter.total('refused_events')) - rateLimited,
      rateLimited,
      eventsDispatched: await meter.total('delivered_events'),
      ackCount: await meter.total('acked_events'),
      redeliveries: await meter.total('redelivered_events'),
      dlqCount: await meter.total('dead_letters'),
      pendingDeliveries: this.#openDeliveries(),
      a2a: {
        a2a_tasks_submitted: await meter.total('submitted_tasks'),
        a2a_tasks_completed: await finished('completed'),
        a2a_tasks_failed: (await finished('failed')) + (await finished('rejected')),
        a2a_tasks_canceled: await finished('canceled'),
        a2a_tasks_expired: await meter.total('expired_tasks'),
        a2a_gateway_rejections: (await decided('DENIED')) + (await decided('QUOTA_EXCEEDED')),
      },
      a2a_tasks_active: await this.#openTasks(),
    };
  }

  /** Of the agents that this node owns, so that the nodes' figures add up. */
  async #openTasks(): Promise<number> {
    const { registry, openTasks } = this.#deps;
    const own = this.#ownShards();
    const agents = registry
      .tenants()
      .flatMap((tenant) => registry.agents(tenant))
      .filter(({ tenant, name }) => own.has(shardOf(agentAddress(tenant, name))));
    const counts = agents.map((agent) => openTasks.ofAgent(agent, true));
    return sum(await Promise.all(counts), (count) => count);
  }

  #ownShards(): Set<number> {
    const { self, shards } = this.#deps.node.describe();
    return new Set(shards.filter(({ node }) => node === self).map(({ shard }) => shard));
  }

  async #inTime<T>(measure: () => Promise<T>): Promise<T | undefined> {
    const measuring = measure().catch(ignore);
    return (await settlesWithin(this.#deps.clock, BACKLOGS_WAIT_MS, measuring))
      ? ((await measuring) ?? undefined)
      : undefined;
  }
}
