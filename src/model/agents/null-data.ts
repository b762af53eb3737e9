import type { Part } from './a2a.js';

/** The fields of A2A's objects that lead to parts. */
const HOLDERS = new Set([
  ...['task', 'statusUpdate', 'artifactUpdate', 'status'],
  ...['message', 'history', 'artifact', 'artifacts'],
]);

/**
 * For a task, message or stream event on its way to A2A 0.3, where data must be an object. The SDK
 * wraps any other value, but loses a null and then fails on the empty part. This wraps it likewise.
 */
export function withNullsWrapped(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withNullsWrapped);
  if (typeof value !== 'object' || value === null) return value;
  return Object.fromEntries(
    Object.entries(value).map(([name, held]: [string, unknown]) => {
      if (name === 'parts') return [name, (held as Part[]).map(wrapped)];
      return [name, HOLDERS.has(name) ? withNullsWrapped(held) : held];
    }),
  );
}

function wrapped(part: Part): Part {
  if (part.data !== null) return part;
  return { ...part, data: { value: null }, metadata: { ...part.metadata, data_part_compat: true } };
}
