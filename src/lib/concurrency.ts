import { range } from './collections.js';

/** Like `Promise.all` of a `map`, with at most `limit` under way. None is begun after a failure. */
export async function mapConcurrently<T, R>(
  items: readonly T[],
  limit: number,
  map: (item: T) => Promise<R>,
): Promise<R[]> {
  const results = new Array<R>(items.length);
  let next = 0;
  const work = async () => {
    try {
      for (let index; (index = next++) < items.length;)
        results[index] = await map(items[index] as T);
    } finally {
      next = items.length;
    }
  };
  await Promise.all(range(Math.min(limit, items.length)).map(work));
  return results;
}

/** Lets so many tasks run at a time. The others wait, in the order in which they came. */
export class Semaphore {
  readonly #waiting: (() => void)[] = [];
  #free: number;

  constructor(permits: number) {
    this.#free = permits;
  }

  async run<T>(task: () => Promise<T>): Promise<T> {
    if (this.#free > 0) this.#free -= 1;
    else await new Promise<void>((resolve) => this.#waiting.push(resolve));
    try {
      return await task();
    } finally {
      const next = this.#waiting.shift();
      if (next) next();
      else this.#free += 1;
    }
  }
}
