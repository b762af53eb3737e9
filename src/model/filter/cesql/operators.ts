import { fitInteger, toBoolean, toInteger, toTypeOf } from './casts.js';
import type { Evaluation, Value } from './evaluation.js';
import type { BinaryOperator } from './syntax.js';

export interface Operator {
  /** The result when an operand has an error: the zero value of the operator's type. */
  readonly zero: Value;
  /** A left operand of this value is the result, and the right one is not evaluated. */
  readonly shortCircuit?: boolean;
  readonly apply: (left: Value, right: Value, evaluation: Evaluation) => Value;
}

export const OPERATORS: Readonly<Record<BinaryOperator, Operator>> = {
  AND: { ...logic((left, right) => left && right), shortCircuit: false },
  OR: { ...logic((left, right) => left || right), shortCircuit: true },
  XOR: logic((left, right) => left !== right),
  '=': equality(true),
  '!=': equality(false),
  '<>': equality(false),
  '<': ordering((left, right) => left < right),
  '<=': ordering((left, right) => left <= right),
  '>': ordering((left, right) => left > right),
  '>=': ordering((left, right) => left >= right),
  '+': arithmetic((left, right) => left + right),
  '-': arithmetic((left, right) => left - right),
  '*': arithmetic((left, right) => left * right),
  '/': arithmetic((left, right) => Math.trunc(left / right)),
  '%': arithmetic((left, right) => left % right),
};

function logic(combine: (left: boolean, right: boolean) => boolean): Operator {
  return {
    zero: false,
    apply: (left, right, evaluation) =>
      combine(toBoolean(left, evaluation), toBoolean(right, evaluation)),
  };
}

/** The right operand decides which type is compared. */
function equality(whenEqual: boolean): Operator {
  return {
    zero: false,
    apply: (left, right, evaluation) => (toTypeOf(right, left, evaluation) === right) === whenEqual,
  };
}

function ordering(compare: (left: number, right: number) => boolean): Operator {
  return {
    zero: false,
    apply: (left, right, evaluation) =>
      compare(toInteger(left, evaluation), toInteger(right, evaluation)),
  };
}

function arithmetic(calculate: (left: number, right: number) => number): Operator {
  return {
    zero: 0,
    apply(left, right, evaluation) {
      const result = calculate(toInteger(left, evaluation), toInteger(right, evaluation));
      const isDivisionByZero = !Number.isFinite(result);
      return isDivisionByZero ? evaluation.fail('math', 0) : fitInteger(result, evaluation);
    },
  };
}
