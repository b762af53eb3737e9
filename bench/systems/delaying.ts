import type { BenchEvent } from '../../src/cli/bench/events.js';
import type { BenchSession } from '../../src/cli/bench/session.js';
import { openMeshSession } from '../../src/cli/bench/mesh-session.js';
import { actormesh, apiAt } from './actormesh.js';
import type { System } from './system.js';

export interface DelayingSession extends BenchSession {
  /** Resolves once the events are stored, each to be delivered at its time of day. */
  publishFor(
    events: readonly BenchEvent[],
    dueMsOf: (event: BenchEvent) => number,
  ): Promise<unknown>;
}

/** Events with times of their own take a call each, since a batch has one time. */
export const actormeshDelaying: System = {
  ...actormesh,
  async open(url, topic): Promise<DelayingSession> {
    const { session, mesh } = await openMeshSession(url, apiAt(url), topic);
    return {
      ...session,
      publishFor(events, dueMsOf) {
        const timeOf = (event: BenchEvent) => ({ deliverAt: new Date(dueMsOf(event)) });
        const [first] = events;
        return first && events.every((event) => dueMsOf(event) === dueMsOf(first))
          ? mesh.publishBatch(topic, events, timeOf(first))
          : Promise.all(events.map((event) => mesh.publish(topic, event, timeOf(event))));
      },
    };
  },
};
