import { startingLeases } from '../actors/tasks/dispatch.js';
import type { FeedSurroundings } from '../delivery/puller.js';
import type { MeshParts } from './dependencies.js';

/** What a feed needs to run on the main thread. */
export function feedSurroundingsOf(parts: MeshParts): FeedSurroundings {
  const { node, clock, catalog, tracer, decoding } = parts;
  const { ask, processId } = node;
  const beforeDelivery = startingLeases(ask);
  return { ask, processId, clock, catalog, tracer, beforeDelivery, decode: decoding.decode };
}
