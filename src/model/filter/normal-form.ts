import type { Condition, Requirement } from './requirement.js';

/** Holds if one of its conditions does. */
export type Clause = readonly Condition[];
/** Holds if all its clauses do. */
export type Conjunction = readonly Clause[];

/** Holds if one of its conjunctions does. */
interface NormalForm {
  readonly conjunctions: readonly Conjunction[];
  /** The conditions that went into it, each counted once. */
  readonly conditions: number;
}

// These bound the work. Past each, less is required, so an index finds more candidates.
/** How many times as large as the requirement its normal form may be. */
const GROWTH_MAX = 4;
/** Levels of `all` and `any` that alternate. */
const DEPTH_MAX = 8;
const CLAUSES_MAX = 32;

/**
 * Conjunctions of which one holds whenever the requirement does; none if nothing is required.
 * An AND of ORs is multiplied out only while that stays small, and otherwise each OR is a clause.
 */
export function conjunctionsOf(requirement: Requirement): readonly Conjunction[] {
  return normalize(requirement, 0)?.conjunctions ?? [];
}

function normalize(requirement: Requirement, depth: number): NormalForm | undefined {
  if (!('operands' in requirement)) return { conjunctions: [[[requirement]]], conditions: 1 };
  if (depth === DEPTH_MAX) return undefined;
  const operands = flatten(requirement, requirement.kind, []);
  const forms = operands.flatMap((operand) => normalize(operand, depth + 1) ?? []);
  if (requirement.kind === 'any') return forms.length < operands.length ? undefined : union(forms);
  if (forms.length === 0) return undefined;
  forms.sort((left, right) => left.conjunctions.length - right.conjunctions.length);
  return forms.slice(0, CLAUSES_MAX).reduce(intersection);
}

/** Leaves out the groups that change nothing: those of the same kind, and those of one operand. */
function flatten(
  requirement: Requirement,
  kind: 'all' | 'any',
  into: Requirement[],
): Requirement[] {
  if ('operands' in requirement && (requirement.kind === kind || requirement.operands.length === 1))
    for (const operand of requirement.operands) flatten(operand, kind, into);
  else into.push(requirement);
  return into;
}

function union(forms: readonly NormalForm[]): NormalForm {
  return {
    conjunctions: forms.flatMap(({ conjunctions }) => conjunctions),
    conditions: forms.reduce((sum, { conditions }) => sum + conditions, 0),
  };
}

function intersection(left: NormalForm, right: NormalForm): NormalForm {
  const conditions = left.conditions + right.conditions;
  let [lefts, rights] = [left.conjunctions, right.conjunctions];
  const isTooLarge = () =>
    sizeOf(lefts) * rights.length + sizeOf(rights) * lefts.length > GROWTH_MAX * conditions;
  if (isTooLarge()) rights = [merge(rights)];
  if (isTooLarge()) lefts = [merge(lefts)];
  const conjunctions = lefts.flatMap((one) =>
    rights.map((other) => [...one, ...other].slice(0, CLAUSES_MAX)),
  );
  return { conjunctions, conditions };
}

/** `(a AND b) OR (c AND d)` implies `(a OR c) AND (b OR d)`, which is no larger. */
function merge(conjunctions: readonly Conjunction[]): Conjunction {
  const length = conjunctions.reduce((least, { length }) => Math.min(least, length), Infinity);
  return Array.from({ length }, (_, at) => conjunctions.flatMap((clauses) => clauses[at] ?? []));
}

function sizeOf(conjunctions: readonly Conjunction[]): number {
  let size = 0;
  for (const clauses of conjunctions) for (const clause of clauses) size += clause.length;
  return size;
}
