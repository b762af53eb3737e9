import { startingLeases } from '../actors/agents/dispatch.js';
import type { FeedSurroundings } from '../actors/topics/feed/puller.js';
import type { MeshParts } from './parts.js';

/** What a feed needs to run on the main thread. */
export function feedSurroundingsOf(parts: MeshParts): FeedSurroundings {
  const { node, clock, catalog, tracer, decoding } = parts;
  const { ask, boot } = node;
  const beforeDelivery = startingLeases(ask);
  return { ask, boot, clock, catalog, tracer, beforeDelivery, decode: decoding.decode };
}
