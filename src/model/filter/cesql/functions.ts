import { fitInteger, toBoolean, toInteger } from './casts.js';
import { countCodePoints, endOfFirst, startOfLast } from './code-points.js';
import type { Evaluation, Value } from './evaluation.js';

export interface Builtin {
  readonly arity: readonly [min: number, max: number];
  /** The result when an argument has an error: the zero value of the function's type. */
  readonly zero: Value;
  readonly apply: (args: readonly Value[], evaluation: Evaluation) => Value;
}

export const BUILTINS: ReadonlyMap<string, Builtin> = new Map<string, Builtin>([
  ['INT', unary(0, toInteger)],
  ['BOOL', unary(false, bool)],
  ['STRING', unary('', String)],
  ['ABS', unary(0, abs)],
  ['LENGTH', unary(0, (value) => countCodePoints(String(value)))],
  ['LOWER', unary('', (value) => String(value).toLowerCase())],
  ['UPPER', unary('', (value) => String(value).toUpperCase())],
  ['TRIM', unary('', (value) => String(value).trim())],
  ['CONCAT', { arity: [0, Infinity], zero: '', apply: (parts) => parts.join('') }],
  ['CONCAT_WS', { arity: [1, Infinity], zero: '', apply: concatWithSeparator }],
  ['LEFT', edge((text, count) => text.slice(0, endOfFirst(text, count)))],
  ['RIGHT', edge((text, count) => text.slice(startOfLast(text, count)))],
  ['SUBSTRING', { arity: [2, 3], zero: '', apply: substring }],
]);

function unary(zero: Value, apply: (value: Value, evaluation: Evaluation) => Value): Builtin {
  return { arity: [1, 1], zero, apply: ([value = zero], evaluation) => apply(value, evaluation) };
}

/** A function that takes `count` characters from one end of a string. */
function edge(take: (text: string, count: number) => string): Builtin {
  return {
    arity: [2, 2],
    zero: '',
    apply([text = '', countArg = 0], evaluation) {
      const count = toInteger(countArg, evaluation);
      if (count < 0) return evaluation.fail('functionEvaluation', String(text));
      return take(String(text), count);
    },
  };
}

function bool(value: Value, evaluation: Evaluation): boolean {
  return typeof value === 'number' ? value !== 0 : toBoolean(value, evaluation);
}

function abs(value: Value, evaluation: Evaluation): number {
  return fitInteger(Math.abs(toInteger(value, evaluation)), evaluation);
}

function concatWithSeparator([separator, ...parts]: readonly Value[]): string {
  return parts.join(String(separator));
}

function substring(
  [textArg = '', positionArg = 0, lengthArg]: readonly Value[],
  evaluation: Evaluation,
): string {
  const text = String(textArg);
  const position = toInteger(positionArg, evaluation);
  const length = lengthArg === undefined ? undefined : toInteger(lengthArg, evaluation);
  const start = position > 0 ? endOfFirst(text, position - 1) : startOfLast(text, -position);
  if (start === undefined || (position > 0 && start === text.length) || (length ?? 0) < 0) {
    return evaluation.fail('functionEvaluation', '');
  }
  const rest = text.slice(start);
  return length === undefined ? rest : rest.slice(0, endOfFirst(rest, length));
}
