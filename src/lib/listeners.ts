import { entryOf } from './collections.js';

/** Listeners filed by key, so that news for one key costs nothing for the others. */
export class KeyedListeners<News = void> {
  readonly #byKey = new Map<string, Set<(news: News) => void>>();

  keys(): Iterable<string> {
    return this.#byKey.keys();
  }

  /** Returns the function that removes the listener. */
  add(key: string, listener: (news: News) => void): () => void {
    const listeners = entryOf(this.#byKey, key, () => new Set());
    listeners.add(listener);
    return () => {
      if (listeners.delete(listener) && listeners.size === 0) this.#byKey.delete(key);
    };
  }

  /** A listener that is added meanwhile is not called, nor is one that is removed. */
  call(key: string, news: News): void {
    const listeners = this.#byKey.get(key);
    if (!listeners) return;
    for (const listener of [...listeners]) if (listeners.has(listener)) listener(news);
  }
}

/** One function that calls all of these. */
export function callAll(...functions: readonly (() => void)[]): () => void {
  return () => {
    for (const each of functions) each();
  };
}
