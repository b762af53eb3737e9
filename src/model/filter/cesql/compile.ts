import { entryOf } from '../../../lib/collections.js';
import { attributeOf } from '../../event/attribute-map.js';
import { fitInteger, toBoolean, toInteger, toTypeOf } from './casts.js';
import type { Evaluation, Value } from './evaluation.js';
import { BUILTINS, type Builtin } from './functions.js';
import { SourceError } from './lexer.js';
import { type LikePattern, literalsOf, matchByIndexOf } from './like.js';
import { OPERATORS, type Operator } from './operators.js';
import { ShiftAnd } from './shift-and.js';
import { type ChainStep, type Expression, type FunctionCall, searchKeyOf } from './syntax.js';

export type Evaluator = (evaluation: Evaluation) => Value;
type StepEvaluator = (left: Value, evaluation: Evaluation) => Value;
type Test = (left: Value, evaluation: Evaluation) => boolean;

/** The patterns of one operand that may each have a pass of their own, by `indexOf`. */
export const OWN_PASSES_MAX = 8;

/**
 * Turns the expressions of one filter list into closures. An operation whose operand has an error
 * evaluates nothing further and yields the zero value of its own type. For each event, a call that
 * is repeated is made once, and many `LIKE` patterns on one operand share a pass over it.
 */
export class Compiler {
  /**
   * CESQL makes a call that fits no function an error of evaluation. This is the first such call,
   * for a caller that would rather refuse the expression.
   */
  badCall: SourceError | undefined;
  readonly #calls = new Map<string, Evaluator>();
  readonly #searches = new Map<unknown, OperandSearch>();

  compile(expression: Expression): Evaluator {
    switch (expression.kind) {
      case 'literal':
        return () => expression.value;
      case 'attribute':
        return (evaluation) =>
          attributeOf(evaluation.attributes, expression.name) ??
          evaluation.fail('missingAttribute', false);
      case 'exists':
        return ({ attributes }) => attributeOf(attributes, expression.name) !== undefined;
      case 'not': {
        const operand = this.compile(expression.operand);
        return (evaluation) => {
          const value = operand(evaluation);
          return !evaluation.hasFailed() && !toBoolean(value, evaluation);
        };
      }
      case 'negate': {
        const operand = this.compile(expression.operand);
        return (evaluation) => {
          const value = operand(evaluation);
          return evaluation.hasFailed() ? 0 : fitInteger(-toInteger(value, evaluation), evaluation);
        };
      }
      case 'call': {
        const call = this.#calls.get(expression.source) ?? this.#compileCall(expression);
        this.#calls.set(expression.source, call);
        return (evaluation) => evaluation.once(call, evaluation);
      }
      case 'chain': {
        const first = this.compile(expression.first);
        // Not `map`, whose two extra stack frames would be paid several times per level of nesting.
        const steps: StepEvaluator[] = [];
        for (const step of expression.steps) {
          steps.push(this.#compileStep(step, steps.length === 0 ? expression.first : undefined));
        }
        return (evaluation) => {
          let value = first(evaluation);
          for (const step of steps) value = step(value, evaluation);
          return value;
        };
      }
    }
  }

  #compileStep(step: ChainStep, left: Expression | undefined): StepEvaluator {
    switch (step.kind) {
      case 'binary':
        return binaryStep(OPERATORS[step.operator], this.compile(step.right));
      case 'like': {
        const { isNegated, pattern } = step;
        if (pattern.segments.length === 0) {
          return testStep(isNegated, (left) => matchByIndexOf(pattern, [], String(left)));
        }
        const search = entryOf(
          this.#searches,
          searchKeyOf(left, pattern),
          () => new OperandSearch(),
        );
        return testStep(isNegated, search.add(pattern));
      }
      case 'in': {
        const members = step.members.map((member) => this.compile(member));
        return testStep(step.isNegated, (left, evaluation) => isAmong(members, left, evaluation));
      }
    }
  }

  #compileCall({ name, args, offset }: FunctionCall): Evaluator {
    const builtin = BUILTINS.get(name);
    if (!builtin || args.length < builtin.arity[0] || args.length > builtin.arity[1]) {
      this.badCall ??= new SourceError(
        builtin
          ? `${name} takes ${describeArity(builtin)}, not ${args.length}`
          : `there is no function ${name}; use ${[...BUILTINS.keys()].join(', ')}`,
        offset,
      );
      return (evaluation) => evaluation.fail('missingFunction', false);
    }

    const operands = args.map((arg) => this.compile(arg));
    return (evaluation) => {
      const values: Value[] = [];
      for (const operand of operands) {
        values.push(operand(evaluation));
        if (evaluation.hasFailed()) return builtin.zero;
      }
      return builtin.apply(values, evaluation);
    };
  }
}

function binaryStep({ zero, shortCircuit, apply }: Operator, right: Evaluator): StepEvaluator {
  return (left, evaluation) => {
    if (shortCircuit !== undefined && !evaluation.hasFailed()) {
      if (toBoolean(left, evaluation) === shortCircuit) return shortCircuit;
    }
    if (evaluation.hasFailed()) return zero;
    const value = right(evaluation);
    return evaluation.hasFailed() ? zero : apply(left, value, evaluation);
  };
}

function testStep(isNegated: boolean, test: Test): StepEvaluator {
  return (left, evaluation) =>
    !evaluation.hasFailed() && test(left, evaluation) !== isNegated && !evaluation.hasFailed();
}

/** Unlike with `=`, the left operand decides which type is compared. */
function isAmong(members: readonly Evaluator[], left: Value, evaluation: Evaluation): boolean {
  for (const member of members) {
    if (toTypeOf(left, member(evaluation), evaluation) === left) return true;
    if (evaluation.hasFailed()) break;
  }
  return false;
}

/** Patterns that search one operand. `indexOf` is quickest, but only a shared pass bounds many. */
class OperandSearch {
  #ownPasses = 0;
  readonly #sharing: LikePattern[] = [];
  #shiftAnd: ShiftAnd | undefined;

  readonly #matchAll = (text: string) =>
    (this.#shiftAnd ??= new ShiftAnd(this.#sharing)).match(text);

  add(pattern: LikePattern): Test {
    const literals = this.#ownPasses < OWN_PASSES_MAX && literalsOf(pattern);
    if (literals) {
      this.#ownPasses++;
      return (left) => matchByIndexOf(pattern, literals, String(left));
    }
    const index = this.#sharing.push(pattern) - 1;
    return (left, evaluation) => evaluation.once(this.#matchAll, String(left))[index] === true;
  }
}

function describeArity({ arity: [min, max] }: Builtin): string {
  if (max === Infinity) return `${min} or more arguments`;
  if (max > min) return `${min} or ${max} arguments`;
  return min === 1 ? '1 argument' : `${min} arguments`;
}
