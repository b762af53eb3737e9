import { isObject } from '../../lib/json/object.js';
import { MeshError } from '../errors.js';
import { attributeOf, type Attributes } from '../event/attribute-map.js';
import type { Limits } from '../limits.js';
import { compile, type Evaluator } from './cesql/compile.js';
import { Evaluation } from './cesql/evaluation.js';
import { SourceError } from './cesql/lexer.js';
import { parse } from './cesql/parser.js';
import { isJsonLongerThan } from './json-size.js';

/** The filter dialects of the CloudEvents Subscriptions API. */
export type FilterExpression =
  | { exact: Record<string, string> }
  | { prefix: Record<string, string> }
  | { suffix: Record<string, string> }
  | { all: FilterExpression[] }
  | { any: FilterExpression[] }
  | { not: FilterExpression }
  | { sql: string };

export type Predicate = (attributes: Attributes) => boolean;

type Matcher = (evaluation: Evaluation) => boolean;

const DIALECTS = 'exact, prefix, suffix, all, any, not, sql';

/** Compiling and matching recurse, so no setting may allow more levels than the stack holds. */
const NESTING_CEILING = 256;

const COMPARISONS = {
  exact: (actual: string, wanted: string) => actual === wanted,
  prefix: (actual: string, wanted: string) => actual.startsWith(wanted),
  suffix: (actual: string, wanted: string) => actual.endsWith(wanted),
};

/**
 * Checks an untrusted list of filters and compiles it into a predicate, which holds when all of
 * them match and never throws. Throws `INVALID_FILTER`, naming the place and the cause.
 */
export function compileFilters(
  filters: unknown,
  limits: Pick<Limits, 'nesting' | 'filterBytes'>,
): Predicate {
  if (!Array.isArray(filters)) throw invalid('filters', 'must be a list');
  if (filters.length === 0) return () => true;
  if (isJsonLongerThan(filters, limits.filterBytes)) {
    throw invalid('filters', `must be at most ${limits.filterBytes} bytes of JSON`);
  }
  const matches = allOf(
    compileList(filters, 'filters', 1, Math.min(limits.nesting, NESTING_CEILING)),
  );
  return (attributes) => matches(new Evaluation(attributes));
}

function compileList(list: unknown, path: string, depth: number, nestingMax: number): Matcher[] {
  if (!Array.isArray(list) || list.length === 0) {
    throw invalid(path, 'must be a list of one or more filters');
  }
  return list.map((filter, index) => compileFilter(filter, `${path}[${index}]`, depth, nestingMax));
}

function compileFilter(filter: unknown, path: string, depth: number, nestingMax: number): Matcher {
  if (depth > nestingMax) throw invalid(path, `is nested more than ${nestingMax} levels deep`);
  const [entry, surplus] = entriesOf(filter);
  if (!entry || surplus) throw invalid(path, `must be an object with exactly one of ${DIALECTS}`);

  const [dialect, operand] = entry;
  const operandPath = `${path}.${dialect}`;
  switch (dialect) {
    case 'exact':
    case 'prefix':
    case 'suffix':
      return compileComparison(operand, operandPath, COMPARISONS[dialect]);
    case 'all':
      return allOf(compileList(operand, operandPath, depth + 1, nestingMax));
    case 'any':
      return anyOf(compileList(operand, operandPath, depth + 1, nestingMax));
    case 'not': {
      const matches = compileFilter(operand, operandPath, depth + 1, nestingMax);
      return (evaluation) => !matches(evaluation);
    }
    case 'sql':
      return compileSql(operand, operandPath, nestingMax);
    default:
      throw invalid(operandPath, `is not a dialect; use one of ${DIALECTS}`);
  }
}

function compileComparison(
  wantedByName: unknown,
  path: string,
  compare: (actual: string, wanted: string) => boolean,
): Matcher {
  const matchers = entriesOf(wantedByName).map(([name, wanted]): Matcher => {
    if (name === '') throw invalid(path, 'has an empty attribute name');
    if (typeof wanted !== 'string' || wanted === '') {
      throw invalid(`${path}.${name}`, 'must be a string that is not empty');
    }
    return ({ attributes }) => {
      const actual = attributeOf(attributes, name);
      return actual !== undefined && compare(String(actual), wanted);
    };
  });
  if (matchers.length === 0) throw invalid(path, 'must map one or more attribute names to strings');
  return allOf(matchers);
}

function compileSql(source: unknown, path: string, nestingMax: number): Matcher {
  if (typeof source !== 'string') throw invalid(path, 'must be a string');
  const faults: SourceError[] = [];
  let evaluate: Evaluator;
  try {
    evaluate = compile(parse(source, nestingMax), faults);
    if (faults[0]) throw faults[0];
  } catch (error) {
    throw error instanceof SourceError ? invalid(path, `is invalid: ${error.message}`) : error;
  }
  return (evaluation) => {
    evaluation.startExpression();
    return evaluate(evaluation) === true && !evaluation.hasFailed();
  };
}

function allOf(matchers: readonly Matcher[]): Matcher {
  return (evaluation) => matchers.every((matches) => matches(evaluation));
}

function anyOf(matchers: readonly Matcher[]): Matcher {
  return (evaluation) => matchers.some((matches) => matches(evaluation));
}

/** The entries of a JSON object; any other value has none. */
function entriesOf(value: unknown): [string, unknown][] {
  return isObject(value) ? Object.entries(value) : [];
}

function invalid(path: string, problem: string): MeshError {
  return new MeshError('INVALID_FILTER', `${path} ${problem}`);
}
