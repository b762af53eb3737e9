import { entryOf, sum } from '../../../lib/collections.js';
import { OWN_PASSES_MAX } from './compile.js';
import type { LikePattern } from './like.js';
import { type ChainStep, type Expression, type FunctionCall, searchKeyOf } from './syntax.js';

// What each operation costs for one byte of its operand: about its nanoseconds on the worst text.
const COMPARING = 0.125;
const COUNTING = 5;
const CHANGING_CASE = 14;
/** It is quicker than this, but the copies must also fit into memory. */
const COPYING = 14;
/** For each pass. */
const SEARCHING = 12;
/** For each character of the patterns, in case they share a pass. */
const SEARCHING_MORE = 1 / 16;

/** The size of attribute against which text of a known length is weighed. */
const REFERENCE_BYTES = 1024 * 1024;
/** What `LEFT`, `RIGHT` and `SUBSTRING` take of a text is short if a literal up to this says so. */
const SHORT = 4096;
const SCALAR_LENGTH_MAX = '-2147483648'.length;
/** Separators inside separators multiply. This keeps the sums finite. */
const PER_BYTE_MAX = 1e12;

/**
 * An upper bound on the work of some expressions for one event, known before any event is. It
 * follows `Compiler`: a call that is repeated counts once, as does the search of one operand.
 */
export class Cost {
  /** For each byte of each attribute. */
  readonly #byName = new Map<string, number>();
  #fixed = 0;
  readonly #calls = new Set<string>();
  readonly #searches = new Map<unknown, { operand: Expression; patterns: LikePattern[] }>();

  constructor(expressions: readonly Expression[]) {
    for (const expression of expressions) this.#add(expression, 0, true);
    for (const { operand, patterns } of this.#searches.values())
      this.#add(operand, costOfSearch(patterns), false);
  }

  /** On the worst event whose attributes have 1 MiB together, in about milliseconds. */
  get worst(): number {
    let most = 0;
    for (const perByte of this.#byName.values()) most = Math.max(most, perByte);
    return most + this.#fixed / REFERENCE_BYTES;
  }

  /** In the same unit, on an event whose attributes have these lengths. */
  on(lengthOf: (name: string) => number): number {
    const varying = sum(this.#byName, ([name, perByte]) => perByte * lengthOf(name));
    return (varying + this.#fixed) / REFERENCE_BYTES;
  }

  /** Spending `perByte` on an expression's value and, if `isNew`, working that value out. */
  #add(expression: Expression, perByte: number, isNew: boolean): void {
    if (expression.kind === 'attribute') {
      this.#byName.set(expression.name, (this.#byName.get(expression.name) ?? 0) + perByte);
    } else if (expression.kind === 'literal') {
      this.#fixed += perByte * String(expression.value).length;
    } else if (expression.kind === 'call') {
      this.#addCall(expression, perByte, isNew && !this.#calls.has(expression.source));
    } else {
      this.#fixed += perByte * SCALAR_LENGTH_MAX;
      if (isNew && 'operand' in expression) this.#add(expression.operand, 0, true);
      if (!isNew || expression.kind !== 'chain') return;
      this.#add(expression.first, 0, true);
      // Only the first step can have a text on its left: no operator gives one.
      let left: Expression | undefined = expression.first;
      for (const step of expression.steps) {
        this.#addStep(left, step);
        left = undefined;
      }
    }
  }

  #addStep(left: Expression | undefined, step: ChainStep): void {
    // A comparison reads no more than its shorter side.
    const comparing = left && left.kind !== 'literal' ? COMPARING : 0;
    if (step.kind === 'binary') {
      this.#add(step.right, ['=', '!=', '<>'].includes(step.operator) ? comparing : 0, true);
    } else if (step.kind === 'in') {
      for (const member of step.members) this.#add(member, comparing, true);
    } else if (left && step.pattern.segments.length > 0) {
      const create = () => ({ operand: left, patterns: [] });
      entryOf(this.#searches, searchKeyOf(left, step.pattern), create).patterns.push(step.pattern);
    }
  }

  #addCall(call: FunctionCall, perByte: number, isNew: boolean): void {
    const { name, args } = call;
    if (isNew) this.#calls.add(call.source);
    const own = isNew ? costOfCall(call) : 0;
    const lengthMax = lengthMaxOf(call);
    if (lengthMax < Infinity) this.#fixed += perByte * lengthMax;
    // Otherwise the value is about as long as the texts that it is made of.
    const perByteOfText = Math.min(own + (lengthMax < Infinity ? 0 : perByte), PER_BYTE_MAX);
    if (isNew && isSlice(call) && own === 0)
      this.#fixed += COUNTING * sum(args.slice(1), shortCountOf);

    for (const [index, arg] of args.entries()) {
      const isSeparator = index === 0 && name === 'CONCAT_WS';
      const uses = isSeparator ? Math.max(args.length - 2, 0) : index > 0 && isSlice(call) ? 0 : 1;
      this.#add(arg, perByteOfText * uses, isNew);
    }
  }
}

function costOfSearch(patterns: readonly LikePattern[]): number {
  const parts = patterns.flatMap(({ head, segments, tail = [] }) => [head, ...segments, tail]);
  const passes = Math.min(patterns.length, OWN_PASSES_MAX + 1);
  return SEARCHING * passes + SEARCHING_MORE * sum(parts, ({ length }) => length);
}

function costOfCall(call: FunctionCall): number {
  const { name, args } = call;
  if (name === 'CONCAT' || name === 'CONCAT_WS') return COPYING;
  if (name === 'LOWER' || name === 'UPPER') return CHANGING_CASE;
  if (name === 'LENGTH' || name === 'TRIM') return COUNTING;
  if (!isSlice(call)) return 0;
  return sum(args.slice(1), shortCountOf) < Infinity ? 0 : COUNTING * (args.length - 1);
}

function lengthMaxOf(call: FunctionCall): number {
  if (['INT', 'BOOL', 'ABS', 'LENGTH'].includes(call.name)) return SCALAR_LENGTH_MAX;
  return isSlice(call) ? shortCountOf(call.args[call.name === 'SUBSTRING' ? 2 : 1]) : Infinity;
}

function isSlice({ name }: FunctionCall): boolean {
  return name === 'LEFT' || name === 'RIGHT' || name === 'SUBSTRING';
}

function shortCountOf(arg: Expression | undefined): number {
  const count = arg?.kind === 'literal' ? Math.abs(Number(arg.value)) : NaN;
  return count <= SHORT ? count : Infinity;
}
