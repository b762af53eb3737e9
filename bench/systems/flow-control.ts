import type { BenchEvent } from '../../src/cli/bench/events.js';
import { openMeshSession } from '../../src/cli/bench/mesh-session.js';
import type { Consumer } from '../../src/client/index.js';
import type { SubscriptionOptions } from '../../src/model/subscription.js';
import { actormesh, apiAt } from './actormesh.js';
import type { System } from './system.js';

/** The usual consumer, on a topic and a subscription with these settings. */
function withSettings(name: string, options: Partial<SubscriptionOptions>, settings = {}): System {
  return {
    ...actormesh,
    name,
    async open(url, topic) {
      const api = apiAt(url);
      await api.json(`/admin/topics/${topic}`, { method: 'PUT', body: settings });
      const { session, subscription } = await openMeshSession(url, api, topic);
      await api.json(subscription, { method: 'PUT', body: options });
      return session;
    },
  };
}

const followUps: System = {
  ...actormesh,
  name: 'follow-ups',
  async open(url, topic) {
    const { session, mesh } = await openMeshSession(url, apiAt(url), topic);
    let consumer: Consumer | undefined;
    return {
      ...session,
      async consume(maxInFlight, onEvent) {
        const options = { topic, group: 'bench', clientId: topic, maxInFlight, update: true };
        consumer = await mesh.consume(options, (event, delivery) => {
          delivery.emit(`${topic}-next`, delivery.raw);
          onEvent(event as BenchEvent, 0);
        });
      },
      finish: async () => consumer?.stop(),
    };
  },
};

/** The limits are too high to hold anything back, so that only their cost shows. */
export const FLOW_SYSTEMS: readonly System[] = [
  withSettings('fairBy', { fairBy: 'partitionkey' }),
  withSettings('limits', { rateLimit: { perSecond: 1e6 }, concurrencyLimit: { max: 100_000 } }),
  withSettings('dedupe', {}, { dedupe: { windowMs: 86_400_000 } }),
  followUps,
];
