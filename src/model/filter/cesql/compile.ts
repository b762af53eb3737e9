import { attributeOf } from '../../event/attribute-map.js';
import { fitInteger, toBoolean, toInteger, toTypeOf } from './casts.js';
import type { Evaluation, Value } from './evaluation.js';
import { BUILTINS, type Builtin } from './functions.js';
import { SourceError } from './lexer.js';
import { compileLike } from './like.js';
import { OPERATORS, type Operator } from './operators.js';
import type { FunctionCall, Expression, ChainStep } from './syntax.js';

export type Evaluator = (evaluation: Evaluation) => Value;
type StepEvaluator = (left: Value, evaluation: Evaluation) => Value;

/**
 * Turns an expression into closures. An operation whose operand has an error evaluates nothing
 * further and yields the zero value of its own type.
 *
 * CESQL makes a call that fits no function an error of evaluation. Each is also added to
 * `badCalls`, for a caller that would rather refuse the expression.
 */
export function compile(expression: Expression, badCalls: SourceError[] = []): Evaluator {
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
      const operand = compile(expression.operand, badCalls);
      return (evaluation) => {
        const value = operand(evaluation);
        return !evaluation.hasFailed() && !toBoolean(value, evaluation);
      };
    }
    case 'negate': {
      const operand = compile(expression.operand, badCalls);
      return (evaluation) => {
        const value = operand(evaluation);
        return evaluation.hasFailed() ? 0 : fitInteger(-toInteger(value, evaluation), evaluation);
      };
    }
    case 'call':
      return compileCall(expression, badCalls);
    case 'chain': {
      const first = compile(expression.first, badCalls);
      // Not `map`, whose two extra stack frames would be paid several times per level of nesting.
      const steps: StepEvaluator[] = [];
      for (const step of expression.steps) steps.push(compileStep(step, badCalls));
      return (evaluation) => {
        let value = first(evaluation);
        for (const step of steps) value = step(value, evaluation);
        return value;
      };
    }
  }
}

function compileStep(step: ChainStep, badCalls: SourceError[]): StepEvaluator {
  switch (step.kind) {
    case 'binary':
      return binaryStep(OPERATORS[step.operator], compile(step.right, badCalls));
    case 'like': {
      const matches = compileLike(step.pattern);
      return testStep(step.isNegated, (left, evaluation) => matches(String(left), evaluation));
    }
    case 'in': {
      const members = step.members.map((member) => compile(member, badCalls));
      return testStep(step.isNegated, (left, evaluation) => isAmong(members, left, evaluation));
    }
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

function testStep(
  isNegated: boolean,
  test: (left: Value, evaluation: Evaluation) => boolean,
): StepEvaluator {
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

function compileCall({ name, args, offset }: FunctionCall, badCalls: SourceError[]): Evaluator {
  const builtin = BUILTINS.get(name);
  if (!builtin || args.length < builtin.arity[0] || args.length > builtin.arity[1]) {
    const problem = builtin
      ? `${name} takes ${describeArity(builtin)}, not ${args.length}`
      : `there is no function ${name}; use ${[...BUILTINS.keys()].join(', ')}`;
    badCalls.push(new SourceError(problem, offset));
    return (evaluation) => evaluation.fail('missingFunction', false);
  }

  const operands = args.map((arg) => compile(arg, badCalls));
  return (evaluation) => {
    const values: Value[] = [];
    for (const operand of operands) {
      const value = operand(evaluation);
      if (typeof value === 'string') evaluation.spend(value.length);
      if (evaluation.hasFailed()) return builtin.zero;
      values.push(value);
    }
    return builtin.apply(values, evaluation);
  };
}

function describeArity({ arity: [min, max] }: Builtin): string {
  if (max === Infinity) return `${min} or more arguments`;
  if (max > min) return `${min} or ${max} arguments`;
  return min === 1 ? '1 argument' : `${min} arguments`;
}
