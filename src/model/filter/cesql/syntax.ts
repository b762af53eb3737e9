import type { Value } from './evaluation.js';
import type { LikePattern } from './like.js';

/** A higher number binds tighter; equals group from the left. Prefix operators bind tightest. */
// prettier-ignore
export const PRECEDENCE = {
  AND: 1, OR: 1, XOR: 1,
  '=': 2, '!=': 2, '<>': 2, '<': 2, '<=': 2, '>': 2, '>=': 2,
  '+': 3, '-': 3,
  '*': 4, '/': 4, '%': 4,
} as const;

export type BinaryOperator = keyof typeof PRECEDENCE;

export type Expression =
  | { kind: 'literal'; value: Value }
  | { kind: 'attribute' | 'exists'; name: string }
  | { kind: 'not' | 'negate'; operand: Expression }
  | FunctionCall
  // `a + b + c` is a list and not a tree, so that its length never becomes stack depth.
  | { kind: 'chain'; first: Expression; steps: ChainStep[] };

export interface FunctionCall {
  kind: 'call';
  name: string;
  args: Expression[];
  offset: number;
  /** As it was written. */
  source: string;
}

/** An operator whose left operand is the value of the chain so far. */
export type ChainStep =
  | { kind: 'binary'; operator: BinaryOperator; right: Expression }
  | { kind: 'like'; isNegated: boolean; pattern: LikePattern }
  | { kind: 'in'; isNegated: boolean; members: Expression[] };

/**
 * Patterns with equal keys search the same text, so they can share a pass over it.
 * `operand` is undefined for the value of an operator.
 */
export function searchKeyOf(operand: Expression | undefined, pattern: LikePattern): unknown {
  if (operand?.kind === 'attribute') return operand.name;
  return operand?.kind === 'call' ? operand.source : pattern;
}
