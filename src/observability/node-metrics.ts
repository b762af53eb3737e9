import { sum } from '../lib/collections.js';
import { eventMeshCounts, eventMeshReadings } from './eventmesh-metrics.js';
import type { MetricReading } from './meter.js';
import type { Metrics } from './metrics.js';
import { nodeReadings, processValues } from './readings.js';

/** What one worker holds at the moment. */
export interface WorkerGauges {
  readonly openRequests: number;
  readonly openDeliveries: number;
  readonly pendingPublishBytes: number;
  readonly bytesToClients: number;
  readonly bytesToWebhooks: number;
}

/** What a scrape has found out from the actors and the cluster. */
interface Scraped {
  /** Of backlogs, and of what is scheduled. */
  readonly backlogs: readonly MetricReading[];
  readonly openTasks: number;
  readonly nodes: number;
  readonly shards: number;
}

interface NodeMetricsDependencies {
  readonly metrics: Metrics;
  /** Once it resolves, `metrics` has all that the workers had counted. */
  readonly collect: () => Promise<readonly WorkerGauges[]>;
  readonly storage: {
    readonly mailbox: { depth(): Promise<number> };
    freeBytes(): Promise<number>;
  };
}

export type NodeMetrics = ReturnType<typeof nodeMetrics>;

/** The figures of a whole node, which its main thread adds up for whichever worker is asked. */
export function nodeMetrics({ metrics, collect, storage }: NodeMetricsDependencies) {
  async function gauges(): Promise<(name: keyof WorkerGauges) => number> {
    const all = await collect();
    return (name) => sum(all, (own) => own[name]);
  }

  return {
    openDeliveries: async () => (await gauges())('openDeliveries'),

    async totalsOf(tenant: string) {
      await collect();
      return metrics.totalsOf(tenant);
    },

    async eventMeshCounts(openTasks: number) {
      return eventMeshCounts(metrics, (await gauges())('openDeliveries'), openTasks);
    },

    /** In Prometheus's text format. */
    async render({ backlogs, openTasks, nodes, shards }: Scraped): Promise<string> {
      const total = await gauges();
      return metrics.render([
        ...backlogs,
        ...nodeReadings({
          actormesh_mailbox_depth: await storage.mailbox.depth(),
          actormesh_disk_free_bytes: await storage.freeBytes(),
          actormesh_open_requests: total('openRequests'),
          actormesh_pending_publish_bytes: total('pendingPublishBytes'),
          actormesh_nodes: nodes,
          actormesh_shards: shards,
          ...processValues(),
        }),
        {
          name: 'actormesh_sending_bytes',
          help: 'Bytes that are reserved or wait to be sent',
          samples: [
            [{ to: 'clients' }, total('bytesToClients')],
            [{ to: 'webhooks' }, total('bytesToWebhooks')],
          ],
        },
        ...eventMeshReadings(await eventMeshCounts(metrics, total('openDeliveries'), openTasks)),
      ]);
    },
  };
}
