import type { BenchEvent } from '../../src/cli/bench/events.js';
import {
  backlogOf,
  connectTo,
  type GroupMember,
  subscribe,
} from '../../src/cli/bench/mesh-session.js';
import type { Consumer } from '../../src/client/index.js';
import { range, sum } from '../../src/lib/collections.js';
import { actormesh, apiAt } from './actormesh.js';
import type { System } from './system.js';

/** A filtered subscription takes the keys that end in one digit. */
const DIGITS = 10;

/** What a mesh has many of. */
export interface Crowd {
  /** Calls to publish go to them in turn, and one wildcard subscription takes them all. */
  readonly topics?: number;
  /** A multiple of ten. Each has a consumer, and a filter that takes a tenth of the events. */
  readonly subscriptions?: number;
  /** Consumers in one group. */
  readonly connections?: number;
}

function membersOf(name: string, { subscriptions, connections = 1 }: Crowd): GroupMember[] {
  const topic = `${name}/+`;
  return range(subscriptions ?? connections).map((index) => {
    const clientId = `${name}-${index}`;
    if (subscriptions === undefined) return { topic, clientId, group: 'bench' };
    const filters = [{ suffix: { partitionkey: String(index % DIGITS) } }];
    return { topic, clientId, group: clientId, filters };
  });
}

/** The embedded mesh through the client. Each consumer has an equal part of the events in flight. */
export function crowded(name: string, crowd: Crowd): System {
  return {
    ...actormesh,
    name,
    async open(url, prefix) {
      const api = apiAt(url);
      const topics = range(crowd.topics ?? 1).map((index) => `${prefix}/${index}`);
      const members = membersOf(prefix, crowd);
      await Promise.all(
        topics.map((topic) =>
          api.json(`/admin/topics/${encodeURIComponent(topic)}`, { method: 'PUT', body: {} }),
        ),
      );
      const subscriptions = new Set<string>();
      for (const member of members) subscriptions.add(await subscribe(api, member));

      const mesh = connectTo(url);
      let consumers: Consumer[] = [];
      let calls = 0;
      return {
        copies: (crowd.subscriptions ?? DIGITS) / DIGITS,
        publish: (events) => mesh.publishBatch(topics[calls++ % topics.length] ?? '', events),
        async consume(inFlight, onEvent) {
          const maxInFlight = Math.ceil(inFlight / members.length);
          const starting = members.map((member, index) => {
            const copy = crowd.subscriptions ? Math.floor(index / DIGITS) : 0;
            const options = { ...member, maxInFlight, update: true };
            return mesh.consume(options, (event) => onEvent(event as BenchEvent, copy));
          });
          consumers = await Promise.all(starting);
        },
        async finish() {
          await Promise.all(consumers.map((each) => each.stop()));
        },
        async backlog() {
          const backlogs = [...subscriptions].map((each) => backlogOf(api, each));
          return sum(await Promise.all(backlogs), Number);
        },
        close: () => mesh.close(),
      };
    },
  };
}
