import fc from 'fast-check';
import t from 'tap';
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

t.test('LIKE agrees with the equivalent regular expression', (t) => {
  const REGEX_BY_PART = { a: 'a', '😀': '😀', '%': '.*', _: '.', '\\%': '%', '\\_': '_' };
  const parts = fc.array(fc.constantFrom(...Object.keys(REGEX_BY_PART)), { maxLength: 6 });
  const texts = fc.string({ unit: fc.constantFrom('a', '😀', '%', '_', '\n'), maxLength: 6 });
  const property = fc.property(parts, texts, (pattern, text) => {
    const regex = new RegExp(`^${pattern.map((part) => REGEX_BY_PART[part]).join('')}$`, 'su');
    return evaluate(`text LIKE '${pattern.join('')}'`, { text }).value === regex.test(text);
  });
  t.doesNotThrow(() => fc.assert(property, { seed: 1, numRuns: 10_000 }));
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

t.test('work that multiplies a 1 MiB attribute is cut short', (t) => {
  for (const source of [
    `CONCAT(${'a,'.repeat(8000)}a)`,
    `CONCAT(${'UPPER(a),'.repeat(1800)}a)`,
    `CONCAT_WS(a${',1'.repeat(8000)})`,
    `${'LENGTH(a)+'.repeat(1600)}1`,
    `a NOT LIKE '%${'_'.repeat(16_000)}b'`,
  ]) {
    t.equal(evaluate(source, huge).error, 'functionEvaluation', source.slice(0, 30));
  }
  t.end();
});
