import { MeshError } from '../../../model/errors.js';

/** A request can take seconds to fail, so the later ones of its turn get the same error at once. */
export class TurnFailure {
  #error: MeshError | undefined;

  attempt<T>(request: () => Promise<T>): Promise<T> {
    return this.#error ? Promise.reject(this.#error) : request().catch(this.#remember);
  }

  endTurn(): void {
    this.#error = undefined;
  }

  readonly #remember = (error: unknown): never => {
    if (error instanceof MeshError) this.#error = error;
    throw error;
  };
}
