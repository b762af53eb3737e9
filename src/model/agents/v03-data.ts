import { isJsonNumber } from '../../lib/json/numbers.js';
import type { Part } from './a2a.js';
import { mapParts } from './map-parts.js';

/**
 * For a task, message or stream event on its way to A2A 0.3, where data must be an object. The SDK
 * wraps other values, but loses a null, and takes a `JsonNumber` for an object. This wraps those two.
 */
export function withDataWrapped(value: unknown): unknown {
  return mapParts(value, wrapped);
}

function wrapped(part: Part): Part {
  const { data: value } = part;
  if (value !== null && !isJsonNumber(value)) return part;
  return { ...part, data: { value }, metadata: { ...part.metadata, data_part_compat: true } };
}
