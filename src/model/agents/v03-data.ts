import { isJsonNumber } from '../json/numbers.js';
import type { Part } from './a2a.js';

/** The fields of A2A's objects that lead to parts. */
const HOLDERS = new Set([
  ...['task', 'statusUpdate', 'artifactUpdate', 'status'],
  ...['message', 'history', 'artifact', 'artifacts'],
]);

/**
 * For a task, message or stream event on its way to A2A 0.3, where data must be an object. The SDK
 * wraps other values, but loses a null, and takes a `JsonNumber` for an object. This wraps those two.
 */
export function withDataWrapped(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withDataWrapped);
  if (typeof value !== 'object' || value === null) return value;
  return Object.fromEntries(
    Object.entries(value).map(([name, held]: [string, unknown]) => {
      if (name === 'parts') return [name, (held as Part[]).map(wrapped)];
      return [name, HOLDERS.has(name) ? withDataWrapped(held) : held];
    }),
  );
}

function wrapped(part: Part): Part {
  const { data: value } = part;
  if (value !== null && !isJsonNumber(value)) return part;
  return { ...part, data: { value }, metadata: { ...part.metadata, data_part_compat: true } };
}
