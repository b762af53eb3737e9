import { getSystemErrorMap } from 'node:util';
import { messageOf } from '../lib/errors.js';

/** Such as "connection refused", without the code, the call and the path that Node adds. */
export function describeSystemError(error: unknown): string {
  // A name with several addresses fails once for each.
  if (error instanceof AggregateError) return describeSystemError(error.errors[0]);
  const errno = error instanceof Error && 'errno' in error ? Number(error.errno) : 0;
  return getSystemErrorMap().get(errno)?.[1] ?? messageOf(error);
}
