import { ignore } from '../../lib/async.js';
import type { MetaChange, MetaEntry, MetaStore } from '../ports/index.js';
import { type Environment, asPromise } from './environment.js';
import type { Table } from './table.js';

interface Watcher {
  readonly prefix: string;
  readonly onChange: (change: MetaChange) => void;
}

export class LmdbMetaStore implements MetaStore {
  readonly #environment: Environment;
  readonly #entries: Table<Omit<MetaEntry, 'key'>, string>;
  readonly #watchers = new Set<Watcher>();
  #lastWrite: Promise<unknown> = Promise.resolve();

  constructor(environment: Environment) {
    this.#environment = environment;
    this.#entries = environment.table('meta');
  }

  get(key: string): Promise<MetaEntry | undefined> {
    return asPromise(() => {
      const stored = this.#entries.get(key);
      return stored && { key, ...stored };
    });
  }

  compareAndSet(key: string, revision: number, value: Uint8Array | null): Promise<boolean> {
    return (this.#lastWrite = this.#write(key, revision, value));
  }

  list(prefix: string): Promise<MetaEntry[]> {
    return asPromise(() => [...this.#withPrefix(prefix)]);
  }

  watch(prefix: string, onChange: (change: MetaChange) => void): Promise<() => void> {
    return asPromise(() => {
      const watcher = { prefix, onChange };
      for (const entry of this.#withPrefix(prefix)) onChange(entry);
      this.#watchers.add(watcher);
      return () => void this.#watchers.delete(watcher);
    });
  }

  /** A read can see a commit just before its writer has told the watchers, so this waits for it. */
  sync(): Promise<void> {
    return this.#lastWrite.then(ignore, ignore);
  }

  async #write(key: string, revision: number, value: Uint8Array | null): Promise<boolean> {
    const change = await this.#environment.write((): MetaChange | undefined => {
      if ((this.#entries.get(key)?.revision ?? 0) !== revision) return undefined;
      const next = this.#environment.next('meta-revision');
      if (value === null) this.#entries.remove(key);
      else this.#entries.put(key, { value, revision: next });
      return { key, value, revision: next };
    });
    if (change === undefined) return false;
    for (const { prefix, onChange } of this.#watchers) {
      if (key.startsWith(prefix)) onChange(change);
    }
    return true;
  }

  *#withPrefix(prefix: string): Iterable<MetaEntry> {
    for (const { key, value } of this.#entries.range({ start: prefix })) {
      if (!key.startsWith(prefix)) return;
      yield { key, ...value };
    }
  }
}
