import type { Format } from '../../storage/ports/format.js';
import type { StateChange, StateEntry } from '../../storage/ports/index.js';

/** The entries of messages that are still to be posted. */
export const OUTBOX_KEYS = '~outbox/';
/** The sender's sequence of the last message that was put there. */
export const LAST_SENT = '~sent';

/** An actor's stored entries, and the changes to them that its next commit will carry. */
export class ActorState {
  readonly #entries: Map<string, Uint8Array>;
  readonly #changed = new Set<string>();
  #changedBytes = 0;

  constructor(entries: readonly StateEntry[]) {
    // A copy, since a view would keep alive the whole message that it arrived in.
    this.#entries = new Map(entries.map(([key, value]) => [key, new Uint8Array(value)]));
  }

  get isEmpty(): boolean {
    return this.#entries.size === 0;
  }

  /** What has been encoded since the last `takeChange`. */
  get changedBytes(): number {
    return this.#changedBytes;
  }

  keys(prefix: string): string[] {
    return [...this.#entries.keys()].filter((key) => key.startsWith(prefix));
  }

  has(key: string): boolean {
    return this.#entries.has(key);
  }

  /** The size of an entry, or 0. */
  bytesOf(key: string): number {
    return this.#entries.get(key)?.length ?? 0;
  }

  get<T>(key: string, format: Format<T>): T | undefined {
    const bytes = this.#entries.get(key);
    return bytes && format.decode(bytes);
  }

  set<T>(key: string, format: Format<T>, value: T): void {
    const bytes = format.encode(value);
    this.#entries.set(key, bytes);
    this.#changed.add(key);
    this.#changedBytes += bytes.length;
  }

  delete(key: string): void {
    if (this.#entries.delete(key)) this.#changed.add(key);
  }

  /** For an actor that has ceased to exist. It will take no more mail, so it forgets its senders too. */
  clear(): void {
    const kept = new Set(this.keys(OUTBOX_KEYS));
    // Numbering messages from 1 again would overwrite those that are waiting.
    if (kept.size > 0) kept.add(LAST_SENT);
    for (const key of this.keys('')) if (!kept.has(key)) this.delete(key);
  }

  /** For the runtime: what has changed since the last call, if anything. */
  takeChange(): StateChange | undefined {
    if (this.#changed.size === 0) return undefined;
    const puts: StateEntry[] = [];
    const deletes: string[] = [];
    for (const key of this.#changed) {
      const value = this.#entries.get(key);
      if (value) puts.push([key, value]);
      else deletes.push(key);
    }
    this.#changed.clear();
    this.#changedBytes = 0;
    return { puts, deletes };
  }
}
