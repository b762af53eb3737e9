import { startingLeases } from '../actors/tasks/dispatch.js';
import type { FeedDependencies } from '../delivery/puller.js';
import type { MeshDependencies } from './dependencies.js';

/** What a feed needs to run on the main thread. */
export function feedDependenciesOf(deps: MeshDependencies): FeedDependencies {
  const { node, clock, catalog, tracer, decoding } = deps;
  const { ask, processId } = node;
  const beforeDelivery = startingLeases(ask);
  return { ask, processId, clock, catalog, tracer, beforeDelivery, decode: decoding.decode };
}
