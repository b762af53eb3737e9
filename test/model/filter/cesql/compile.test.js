import fc from 'fast-check';
import t from 'tap';
import { Compiler } from '../../../../dist/src/model/filter/cesql/compile.js';
import { Evaluation } from '../../../../dist/src/model/filter/cesql/evaluation.js';
import { parse } from '../../../../dist/src/model/filter/cesql/parser.js';
import { evaluate } from '../../../support/cesql.js';

const huge = { a: 'a'.repeat(1024 * 1024) };

t.test('edges that the conformance cases leave open', (t) => {
  for (const [source, value, error] of [
    ['2147483647 + 1', 2147483647, 'math'],
    ['-2147483648 / -1', 2147483647, 'math'],
    ['-65536 * 65536', -2147483648, 'math'],
    ['-(-2147483648)', 2147483647, 'math'],
    ['-7 / 2', -3],
    ['-7 % 2', -1],
    ['STRING(-4 % 2)', '0'],
    ["INT('+007')", 7],
    ["INT('2147483648')", 0, 'cast'],
    ["INT('1e3')", 0, 'cast'],
    ["INT('')", 0, 'cast'],
    ["'a' < 'b'", false, 'cast'],
    ['missing OR TRUE', false, 'missingAttribute'],
    ['1 NOT IN (missing)', false, 'missingAttribute'],
    ['LENGTH(missing)', 0, 'missingAttribute'],
    ['constructor', false, 'missingAttribute'],
    ['EXISTS constructor', false],
    ["LENGTH('a😀b')", 3],
    ["LEFT('😀😁', 1)", '😀'],
    ["RIGHT('😀😁', 1)", '😁'],
    ["RIGHT('abc', 0)", ''],
    ["SUBSTRING('😀😁😂', -2, 1)", '😁'],
    ["SUBSTRING('abc', 1, -1)", '', 'functionEvaluation'],
  ]) {
    t.strictSame(evaluate(source), { value, error }, source);
  }
  t.end();
});

/** Keeps, for each start of the text, whether the parts so far match it. */
function plainLike(parts, text) {
  const characters = [...text];
  let fits = [true, ...characters.map(() => false)];
  for (const part of parts) {
    const first = fits.indexOf(true);
    if (first < 0) return false;
    fits = fits.map((_, end, before) =>
      part === '%'
        ? end >= first
        : end > 0 &&
          before[end - 1] &&
          (part === '_' || part.replace('\\', '') === characters[end - 1]),
    );
  }
  return fits.at(-1);
}

t.test('LIKE agrees with its plain definition, alone and among others', (t) => {
  const part = fc.constantFrom(...'aaaabb😀%%%%__', '\\%', '\\_', '\ude00');
  const patterns = fc.array(fc.array(part, { maxLength: 9 }), { maxLength: 60, size: 'max' });
  const unit = fc.constantFrom(...'aaabb😀%_\n');
  const text = fc.oneof(...[6, 70].map((maxLength) => fc.string({ unit, maxLength, size: 'max' })));
  const property = fc.property(patterns, fc.array(text, { minLength: 5 }), (lists, texts) => {
    const compiler = new Compiler();
    const likes = lists.map((parts) => compiler.compile(parse(`a LIKE '${parts.join('')}'`, 1)));
    return texts.every((a) => {
      const evaluation = new Evaluation({ a });
      return likes.every((like, index) => like(evaluation) === plainLike(lists[index], a));
    });
  });
  t.doesNotThrow(() => fc.assert(property, { seed: 1, numRuns: 300 }));
  t.end();
});

t.test('LIKE finds a long part with wildcards at any place, and no near miss', (t) => {
  const like = (a) => evaluate(`a LIKE '%${'a_'.repeat(150)}b%'`, { a }).value;
  const places = Array.from({ length: 40 }, (_, count) => 'x'.repeat(count));
  t.ok(places.every((before) => like(`${before}${'a😀'.repeat(150)}bx`)));
  t.notOk(places.some((before) => like(`${before}${'a😀'.repeat(149)}bx`)));
  t.end();
});

t.test('SUBSTRING, LEFT and RIGHT count code points', (t) => {
  const text = fc.string({ unit: fc.constantFrom('a', 'b', '😀'), maxLength: 4 });
  const property = fc.property(text, fc.integer({ min: -5, max: 5 }), fc.nat(5), (a, at, count) => {
    const all = [...a];
    const rest = at === 0 ? [] : all.slice(at > 0 ? at - 1 : at);
    const source = `CONCAT_WS('|', LEFT(a, ${count}), RIGHT(a, ${count}), SUBSTRING(a, ${at}, ${count}))`;
    const parts = [all.slice(0, count), count ? all.slice(-count) : [], rest.slice(0, count)];
    const { value, error } = evaluate(source, { a });
    if (Math.abs(at) > all.length) return error === 'functionEvaluation';
    return !error && value === parts.map((one) => one.join('')).join('|');
  });
  t.doesNotThrow(() => fc.assert(property, { seed: 1, numRuns: 500 }));
  t.end();
});

t.test('ordinary work on a 1 MiB attribute succeeds', (t) => {
  for (const source of [
    `a NOT LIKE '${'%a'.repeat(1000)}%b'`,
    'LENGTH(CONCAT(a, a)) = 2097152',
    "UPPER(a) LIKE '%AA'",
  ]) {
    t.strictSame(evaluate(source, huge), { value: true, error: undefined }, source.slice(0, 30));
  }
  t.end();
});
