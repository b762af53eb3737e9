import type { Attributes } from '../../event/attribute-map.js';

export type Value = string | number | boolean;

export type ErrorKind =
  'cast' | 'functionEvaluation' | 'math' | 'missingAttribute' | 'missingFunction';

/** The state of evaluating expressions against one event. */
export class Evaluation {
  readonly attributes: Attributes;
  #error: ErrorKind | undefined;
  #results: Map<object, { value: unknown; error: ErrorKind | undefined }> | undefined;

  constructor(attributes: Attributes) {
    this.attributes = attributes;
  }

  /** The first error of the current expression. */
  get error(): ErrorKind | undefined {
    return this.#error;
  }

  hasFailed(): boolean {
    return this.#error !== undefined;
  }

  /** Records an error. CESQL operations yield a value even then, so this hands `value` back. */
  fail<T>(error: ErrorKind, value: T): T {
    this.#error ??= error;
    return value;
  }

  /** Runs `compute` at most once for this event. Only for use while there is no error. */
  once<Input, T>(compute: (input: Input) => T, input: Input): T {
    this.#results ??= new Map();
    let result = this.#results.get(compute);
    if (!result)
      this.#results.set(compute, (result = { value: compute(input), error: this.#error }));
    this.#error = result.error;
    return result.value as T;
  }

  /** The expressions of one filter list have their own errors, but share their results. */
  startExpression(): void {
    this.#error = undefined;
  }
}
