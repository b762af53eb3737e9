import { isObject } from '../../lib/json/object.js';
import type { Part } from './a2a.js';

/** The fields of A2A's objects that lead to parts. */
const PART_CONTAINERS = new Set([
  ...['result', 'task', 'statusUpdate', 'artifactUpdate', 'status'],
  ...['message', 'history', 'artifact', 'artifacts'],
]);

/** A copy of a task, message, stream event or JSON-RPC answer, with each of its parts changed. */
export function mapParts(value: unknown, change: (part: Part) => Part): unknown {
  if (Array.isArray(value)) return value.map((each) => mapParts(each, change));
  if (!isObject(value)) return value;
  return Object.fromEntries(
    Object.entries(value).map(([name, member]) => {
      if (name === 'parts' && Array.isArray(member))
        return [name, member.map((part: unknown) => (isObject(part) ? change(part) : part))];
      return [name, PART_CONTAINERS.has(name) ? mapParts(member, change) : member];
    }),
  );
}
