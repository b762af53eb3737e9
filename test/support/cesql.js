import { Compiler } from '../../dist/src/model/filter/cesql/compile.js';
import { Evaluation } from '../../dist/src/model/filter/cesql/evaluation.js';
import { SourceError } from '../../dist/src/model/filter/cesql/lexer.js';
import { parse } from '../../dist/src/model/filter/cesql/parser.js';
import { DEFAULT_LIMITS } from '../../dist/src/model/limits.js';

/** The value of a CESQL expression and the kind of its error, as the conformance cases name it. */
export function evaluate(source, attributes = {}) {
  const evaluation = new Evaluation(attributes);
  try {
    const value = new Compiler().compile(parse(source, DEFAULT_LIMITS.nesting))(evaluation);
    return { value, error: evaluation.error };
  } catch (error) {
    if (error instanceof SourceError) return { value: false, error: 'parse' };
    throw error;
  }
}
