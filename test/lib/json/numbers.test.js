import fc from 'fast-check';
import t from 'tap';
import { parseExactly, parseWithBigInts, toJson } from '../../../dist/src/lib/json/numbers.js';

const number = fc.stringMatching(/^-?(0|[1-9]\d{0,24})(\.\d{1,20})?([eE][+-]?\d{1,3})?$/);
const pieces = (...all) =>
  fc.array(fc.constantFrom(...all), { maxLength: 8 }).map((some) => some.join(''));
const string = pieces('"', '\\', '1.0', '{', 'é', '\n').map((text) => JSON.stringify(text));
const { json } = fc.letrec((tie) => ({
  json: fc.oneof(
    { maxDepth: 3 },
    number,
    string,
    fc.constantFrom('null', 'true'),
    fc.array(tie('json')).map((items) => `[${items.join()}]`),
    fc
      .tuple(string, tie('json'), tie('json'))
      .map(([name, a, b]) => `{${name}:${a},"__proto__":${b}}`),
  ),
}));

t.test('what is parsed exactly is written back the same', async (t) => {
  t.doesNotThrow(() => fc.assert(fc.property(json, (text) => toJson(parseExactly(text)) === text)));
});

t.test('every integer is read with its value', async (t) => {
  const isKept = (value) => {
    const [read] = parseWithBigInts(toJson([value]));
    return read === (Number.isSafeInteger(Number(value)) ? Number(value) : value);
  };
  const nearTheEdge = fc.bigInt(2n ** 53n - 3n, 2n ** 53n + 3n);
  const integer = fc.oneof(
    fc.bigInt(),
    nearTheEdge,
    nearTheEdge.map((value) => -value),
  );
  t.doesNotThrow(() => fc.assert(fc.property(integer, isKept)));
});

t.test('it takes just what JSON.parse takes', async (t) => {
  const takes = (parse, text) => {
    try {
      parse(text);
      return true;
    } catch {
      return false;
    }
  };
  const soup = pieces(
    '1.0',
    '-0',
    '0',
    '1',
    '.',
    'e',
    '-',
    '"',
    '\\',
    '[',
    ']',
    '{',
    '}',
    ':',
    ',',
  );
  const agrees = (text) => takes(parseExactly, text) === takes(JSON.parse, text);
  t.doesNotThrow(() => fc.assert(fc.property(soup, agrees), { numRuns: 5000 }));
});
