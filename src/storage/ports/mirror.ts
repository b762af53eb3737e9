import { entryOf } from '../../lib/collections.js';
import type { Format } from './format.js';
import type { MetaChange } from './index.js';

/** A copy in memory of one kind of definition, which can be looked up by key or by index. */
export class Mirror<T, Index extends string> {
  readonly #format: Format<T>;
  readonly #values = new Map<string, T>();
  readonly #indexes: Map<string, { keyOf: (value: T) => string; groups: Map<string, Set<T>> }>;

  constructor(format: Format<T>, indexes: Record<Index, (value: T) => string>) {
    this.#format = format;
    this.#indexes = new Map(
      Object.entries<(value: T) => string>(indexes).map(([name, keyOf]) => [
        name,
        { keyOf, groups: new Map() },
      ]),
    );
  }

  get(key: string): T | undefined {
    return this.#values.get(key);
  }

  find(index: Index, key: string): T[] {
    return [...(this.#indexes.get(index)?.groups.get(key) ?? [])];
  }

  count(index: Index, key: string): number {
    return this.#indexes.get(index)?.groups.get(key)?.size ?? 0;
  }

  keysOf(index: Index): string[] {
    return [...(this.#indexes.get(index)?.groups.keys() ?? [])];
  }

  /** Returns the versions that it concerns: the one before, and the one after, where they exist. */
  apply({ key, value }: MetaChange): T[] {
    const before = this.#values.get(key);
    const after = value ? this.#format.decode(value) : undefined;
    if (after) this.#values.set(key, after);
    else this.#values.delete(key);

    for (const { keyOf, groups } of this.#indexes.values()) {
      const group = before && groups.get(keyOf(before));
      if (before && group?.delete(before) && group.size === 0) groups.delete(keyOf(before));
      if (after) entryOf(groups, keyOf(after), () => new Set<T>()).add(after);
    }
    return [before, after].filter((version) => version !== undefined);
  }
}
