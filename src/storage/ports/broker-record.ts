import { sum } from '../../lib/collections.js';
import type { NewRecord } from './broker.js';

/** What `recordBytesMax` limits. */
export function sizeOf({ key, value, headers }: NewRecord): number {
  const ofHeaders = sum(headers, ([name, bytes]) => name.length + (bytes?.length ?? 0));
  return (key?.length ?? 0) + (value?.length ?? 0) + ofHeaders;
}
