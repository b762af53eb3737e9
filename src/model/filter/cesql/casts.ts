import type { Evaluation, Value } from './evaluation.js';

const INTEGER_MIN = -(2 ** 31);
const INTEGER_MAX = 2 ** 31 - 1;

/** Leaves room for zero padding, yet gives up at once on a huge attribute. */
const DECIMAL = /^[+-]?\d{1,64}$/;

export function isInRange(integer: number): boolean {
  return integer >= INTEGER_MIN && integer <= INTEGER_MAX;
}

/** The result of arithmetic as a 32-bit integer. Overflow is an error and never wraps around. */
export function fitInteger(result: number, evaluation: Evaluation): number {
  if (isInRange(result)) return result | 0;
  return evaluation.fail('math', result < 0 ? INTEGER_MIN : INTEGER_MAX);
}

/** Undefined if the value cannot be cast. */
export function integerOf(value: Value): number | undefined {
  if (typeof value !== 'string') return Number(value);
  const integer = DECIMAL.test(value) ? Number(value) : NaN;
  return isInRange(integer) ? integer | 0 : undefined;
}

/** The implicit cast, which refuses integers: only `BOOL()` converts those. */
export function booleanOf(value: Value): boolean | undefined {
  if (typeof value !== 'string') return typeof value === 'boolean' ? value : undefined;
  if (/^true$/i.test(value)) return true;
  return /^false$/i.test(value) ? false : undefined;
}

export function toInteger(value: Value, evaluation: Evaluation): number {
  return integerOf(value) ?? evaluation.fail('cast', 0);
}

export function toBoolean(value: Value, evaluation: Evaluation): boolean {
  return booleanOf(value) ?? evaluation.fail('cast', false);
}

export function toTypeOf(model: Value, value: Value, evaluation: Evaluation): Value {
  if (typeof model === 'string') return String(value);
  return typeof model === 'number' ? toInteger(value, evaluation) : toBoolean(value, evaluation);
}
