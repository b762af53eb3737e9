import { abortable } from '../abort.js';
import { keyOf, type Resolver, type Schema, type SchemaRef } from '../schema.js';

/** Lookups that one resolver keeps. Past it, the oldest goes. */
const CACHED_MAX = 1000;

export interface RegistryOptions {
  /** How long one request may take. */
  readonly timeoutMs?: number;
  /** How long a schema that is unknown, or not yet available, is taken to stay so. */
  readonly missMs?: number;
}

interface CachedLookup {
  readonly schema: Promise<Schema | undefined>;
  untilMs: number;
}

/**
 * A registered schema never changes, so it is kept. A failure is not. Reads of one schema share a
 * request, which has a signal of its own so that one read's abort fails no other.
 */
export function cachingResolver(
  { timeoutMs = 10_000, missMs = 1000 }: RegistryOptions,
  request: (ref: SchemaRef, signal: AbortSignal) => Promise<Schema | undefined>,
): Resolver {
  const lookups = new Map<string, CachedLookup>();

  function begin(key: string, ref: SchemaRef): CachedLookup {
    const lookup = { schema: request(ref, AbortSignal.timeout(timeoutMs)), untilMs: Infinity };
    lookup.schema.then(
      (found) => {
        const isFinal = found && (found.status ?? 'AVAILABLE') === 'AVAILABLE';
        if (!isFinal) lookup.untilMs = performance.now() + missMs;
      },
      () => (lookup.untilMs = -Infinity),
    );
    lookups.set(key, lookup);
    const [oldest = key] = lookups.keys();
    if (lookups.size > CACHED_MAX) lookups.delete(oldest);
    return lookup;
  }

  return async (ref, { signal }) => {
    signal?.throwIfAborted();
    const key = keyOf(ref);
    const known = lookups.get(key);
    const { schema } = known && performance.now() < known.untilMs ? known : begin(key, ref);
    return structuredClone(await abortable(schema, signal));
  };
}
