import type { MeshError } from '../../model/errors.js';
import type { Access, RequestContext } from './context.js';

/** The gate's permission for something that stays open. Whoever gets one must release it. */
export class Grant {
  readonly context: RequestContext;
  readonly access: Access;
  readonly #withdrawal = new AbortController();
  #onRelease: (() => void) | undefined;

  constructor(context: RequestContext, access: Access, onRelease: () => void) {
    this.context = context;
    this.access = access;
    this.#onRelease = onRelease;
  }

  /** Aborts, with the refusal as its reason, when the credential or the rules no longer allow it. */
  get withdrawn(): AbortSignal {
    return this.#withdrawal.signal;
  }

  withdraw(refusal: MeshError): void {
    this.release();
    this.#withdrawal.abort(refusal);
  }

  release(): void {
    this.#onRelease?.();
    this.#onRelease = undefined;
  }
}
