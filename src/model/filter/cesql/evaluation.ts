import type { Attributes } from '../../event/attribute-map.js';

export type Value = string | number | boolean;

export type ErrorKind =
  'cast' | 'functionEvaluation' | 'math' | 'missingAttribute' | 'missingFunction';

/**
 * Characters that functions and LIKE may read for one event. A short expression can name a long
 * attribute thousands of times, so this bounds both its time and the strings that it builds.
 * Past it, the expression has a `functionEvaluation` error.
 */
const CHARACTERS_MAX = 8 * 1024 * 1024;

/** The state of evaluating expressions against one event. */
export class Evaluation {
  readonly attributes: Attributes;
  #error: ErrorKind | undefined;
  #charactersLeft = CHARACTERS_MAX;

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

  /** Whether the work may go ahead; if not, the error is already recorded. */
  spend(characters: number): boolean {
    this.#charactersLeft -= characters;
    return this.#charactersLeft >= 0 || this.fail('functionEvaluation', false);
  }

  /** The expressions of one filter list have their own errors, but share the budget. */
  startExpression(): void {
    this.#error = undefined;
  }
}
