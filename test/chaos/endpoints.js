import { setTimeout as sleep } from 'node:timers/promises';
import { Api } from '../support/api.js';

const RETRY_MS = 20;
/** Longer than a server's own time-out, so that only a node that is frozen is given up on. */
const REQUEST_TIMEOUT_MS = 15_000;

/** Whether a fault can explain the error. A 4xx or a 500 means that something is broken. */
function isPassing(error) {
  if (error.status !== undefined) return error.status === 429 || error.status === 503;
  return error.name === 'TimeoutError' || (error.cause ?? error).code !== undefined;
}

/**
 * The nodes of a mesh as a client sees them. The owner of `urls` changes that array as nodes come
 * and go, and takes a node out before killing it, since another program may get its port.
 */
export class Endpoints {
  #urls;
  #random;
  #signal;
  #onRefusal;

  /** `onRefusal` hears why, whenever a `post` must be tried again. */
  constructor(urls, random, signal, onRefusal) {
    this.#onRefusal = onRefusal;
    this.#urls = urls;
    this.#random = random;
    this.#signal = signal;
  }

  /** Runs `attempt(api)` against one node after another until it succeeds. */
  async retrying(attempt, { firstUrl, onRefusal } = {}) {
    for (let chosen = firstUrl; ; chosen = undefined) {
      this.#signal.throwIfAborted();
      const url = chosen ?? this.#urls[Math.floor(this.#random() * this.#urls.length)];
      try {
        if (url) return await attempt(new Api(url));
      } catch (error) {
        if (!isPassing(error)) throw error;
        onRefusal?.(error.cause?.code ?? error.message);
      }
      await sleep(RETRY_MS);
    }
  }

  /** Resolves to the body of the first answer that is a success. */
  post(path, body, firstUrl) {
    const options = { firstUrl, onRefusal: this.#onRefusal };
    return this.retrying((api) => api.ok('POST', path, body, withTimeout()), options);
  }
}

export const withTimeout = () => ({ signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });

/** Throws what `retrying` understands, unless the status is 200. */
export function checkStatus(status, text) {
  if (status !== 200) throw Object.assign(new Error(`${status} ${text}`), { status });
}
