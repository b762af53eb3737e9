import { MeshError } from '../model/errors.js';
import type { Grant } from '../security/gate/index.js';

export function stopping(): MeshError {
  return new MeshError('UNAVAILABLE', 'this node is stopping; try again, or try another node');
}

/** Without a reason, every abort would build an exception with a stack. */
const ENDED = 'the request has ended';

/** The requests that wait on purpose: it bounds their number, and ends them when the node stops. */
export class OpenRequests {
  readonly #max: number;
  readonly #enders = new Set<() => void | Promise<void>>();
  #isStopping = false;

  constructor(max: number) {
    this.#max = max;
  }

  get isStopping(): boolean {
    return this.#isStopping;
  }

  get size(): number {
    return this.#enders.size;
  }

  /** Returns the function that takes the request off the list. */
  add(end: () => void | Promise<void>): () => void {
    if (this.#isStopping) throw stopping();
    if (this.#enders.size >= this.#max) {
      throw new MeshError('OVERLOADED', `this node already holds ${this.#max} requests open`);
    }
    this.#enders.add(end);
    return () => void this.#enders.delete(end);
  }

  /**
   * Gives a signal that aborts when the caller's does, the grant is withdrawn, the node stops or
   * `end` is called. With that, or if this throws, the grant is released.
   */
  #begin(grant: Grant, caller: AbortSignal): { signal: AbortSignal; end: () => void } {
    const own = new AbortController();
    let remove: (() => void) | undefined;
    const end = () => {
      caller.removeEventListener('abort', end);
      grant.release();
      remove?.();
      own.abort(ENDED);
    };
    try {
      remove = this.add(end);
    } finally {
      if (!remove) end();
    }
    caller.addEventListener('abort', end);
    grant.withdrawn.addEventListener('abort', end);
    if (caller.aborted || grant.withdrawn.aborted) end();
    return { signal: own.signal, end };
  }

  /** Runs a task between `#begin` and its `end`. */
  async run<T>(
    grant: Grant,
    caller: AbortSignal,
    task: (signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    const { signal, end } = this.#begin(grant, caller);
    try {
      return await task(signal);
    } finally {
      end();
    }
  }

  /**
   * The same for a generator, which returns false if the signal has cut it short. The result then
   * throws, unless the caller has gone.
   */
  async stream<T>(
    grant: Grant,
    caller: AbortSignal,
    start: (
      signal: AbortSignal,
    ) => AsyncGenerator<T, boolean> | Promise<AsyncGenerator<T, boolean>>,
  ): Promise<AsyncIterable<T>> {
    const { signal, end } = this.#begin(grant, caller);
    try {
      const items = await start(signal);
      return (async function* () {
        try {
          if ((yield* items) || caller.aborted) return;
          grant.withdrawn.throwIfAborted();
          throw stopping();
        } finally {
          end();
        }
      })();
    } catch (error) {
      end();
      throw error;
    }
  }

  async endAll(): Promise<void> {
    this.#isStopping = true;
    await Promise.all(Array.from(this.#enders, async (end) => end()));
  }
}
