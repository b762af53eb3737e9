import { fitInteger, toBoolean, toInteger } from './casts.js';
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
  ['LENGTH', unary(0, (value) => charactersOf(value).length)],
  ['LOWER', unary('', (value) => String(value).toLowerCase())],
  ['UPPER', unary('', (value) => String(value).toUpperCase())],
  ['TRIM', unary('', (value) => String(value).trim())],
  ['CONCAT', { arity: [0, Infinity], zero: '', apply: (parts) => parts.join('') }],
  ['CONCAT_WS', { arity: [1, Infinity], zero: '', apply: concatWithSeparator }],
  ['LEFT', edge((characters, count) => characters.slice(0, count))],
  ['RIGHT', edge((characters, count) => (count === 0 ? [] : characters.slice(-count)))],
  ['SUBSTRING', { arity: [2, 3], zero: '', apply: substring }],
]);

function unary(zero: Value, apply: (value: Value, evaluation: Evaluation) => Value): Builtin {
  return { arity: [1, 1], zero, apply: ([value = zero], evaluation) => apply(value, evaluation) };
}

/** A function that takes `count` characters from one end of a string. */
function edge(take: (characters: string[], count: number) => string[]): Builtin {
  return {
    arity: [2, 2],
    zero: '',
    apply([text = '', countArg = 0], evaluation) {
      const count = toInteger(countArg, evaluation);
      if (count < 0) return evaluation.fail('functionEvaluation', String(text));
      return take(charactersOf(text), count).join('');
    },
  };
}

/** CESQL counts code points, where JavaScript counts UTF-16 units. */
function charactersOf(value: Value): string[] {
  return Array.from(String(value));
}

function bool(value: Value, evaluation: Evaluation): boolean {
  return typeof value === 'number' ? value !== 0 : toBoolean(value, evaluation);
}

function abs(value: Value, evaluation: Evaluation): number {
  return fitInteger(Math.abs(toInteger(value, evaluation)), evaluation);
}

function concatWithSeparator([first, ...parts]: readonly Value[], evaluation: Evaluation): string {
  const separator = String(first);
  // The call has paid for reading the separator, but not for repeating it.
  return evaluation.spend(separator.length * parts.length) ? parts.join(separator) : '';
}

function substring(
  [text = '', positionArg = 0, lengthArg]: readonly Value[],
  evaluation: Evaluation,
): string {
  const characters = charactersOf(text);
  const position = toInteger(positionArg, evaluation);
  const length = lengthArg === undefined ? Infinity : toInteger(lengthArg, evaluation);
  if (Math.abs(position) > characters.length || length < 0) {
    return evaluation.fail('functionEvaluation', '');
  }
  if (position === 0) return '';
  const start = position > 0 ? position - 1 : characters.length + position;
  return characters.slice(start, start + length).join('');
}
