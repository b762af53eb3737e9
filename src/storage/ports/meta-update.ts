import type { Format } from './format.js';
import type { MetaStore } from './meta-store.js';

/**
 * Reads a value, decides on the next, and writes it unless someone else wrote first, in which
 * case it decides again. Undefined stands for absent; returning the same value writes nothing.
 */
export async function updateMeta<T, Next extends T | undefined>(
  meta: MetaStore,
  key: string,
  format: Format<T>,
  decide: (current: T | undefined) => Next | Promise<Next>,
): Promise<Next> {
  await meta.sync();
  for (;;) {
    const entry = await meta.get(key);
    const current = entry && format.decode(entry.value);
    const next = await decide(current);
    if (next === current) return next;
    const value = next === undefined ? null : format.encode(next);
    if (await meta.compareAndSet(key, entry?.revision ?? 0, value)) return next;
    await meta.sync();
  }
}
