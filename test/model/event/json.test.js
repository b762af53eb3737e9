import assert from 'node:assert/strict';
import { isUtf8 } from 'node:buffer';
import fc from 'fast-check';
import t from 'tap';
import { MeshError } from '../../../dist/src/model/errors.js';
import { UNLIMITED, splitMembers, splitValues } from '../../../dist/src/model/event/index.js';
import { parseBatch, parseEvent } from '../../../dist/src/model/event/index.js';
import { LIMITS, eventWith, eventWithRaw, events, holds, invalid, jsonValues } from './support.js';
import { nested, parse, spell, styles, textOf } from './support.js';

const mutations = fc.array(
  fc.record({
    at: fc.nat(),
    removed: fc.nat(2),
    inserted: fc.array(
      fc.oneof(fc.constantFrom(...Buffer.from('{}[]",:\\u019-+.eE \n\0tfn')), fc.nat(255)),
      { maxLength: 2 },
    ),
  }),
  { minLength: 1, maxLength: 2 },
);

function mutate(text, edits) {
  const bytes = [...Buffer.from(text)];
  for (const { at, removed, inserted } of edits) {
    bytes.splice(at % (bytes.length + 1), removed, ...inserted);
  }
  return Buffer.from(bytes);
}

function accepts(read, refusal) {
  try {
    read();
    return true;
  } catch (error) {
    if (error instanceof refusal) return false;
    throw error;
  }
}

function assertAgreesWithJsonParse(value) {
  const body = Buffer.concat([Buffer.from('['), value, Buffer.from(']')]);
  const isJson = isUtf8(body) && accepts(() => JSON.parse(textOf(body)), SyntaxError);
  const isAccepted = accepts(() => splitValues(body, LIMITS), MeshError);
  assert.equal(isAccepted, isJson, textOf(body));
}

t.test('an event in any spelling comes out equal and on one line', (t) => {
  const property = fc.property(events, styles, (event, style) => {
    const text = textOf(parse(spell(event, style)).json);
    assert.deepEqual(JSON.parse(text), event);
    assert.doesNotMatch(text, /[\r\n]/);
  });
  holds(t, property);
});

t.test('mutated text is JSON exactly when JSON.parse says so', (t) => {
  const property = fc.property(jsonValues, styles, mutations, (value, style, edits) =>
    assertAgreesWithJsonParse(mutate(spell(value, style), edits)),
  );
  holds(t, property, 4000);
});

t.test('short runs of tokens are JSON exactly when JSON.parse says so', (t) => {
  const tokens = fc.constantFrom(...'{}[],:01-+.eE ', '"a"', '"a":', 'true', 'nul', 'null');
  const property = fc.property(fc.array(tokens, { maxLength: 7 }), (run) =>
    assertAgreesWithJsonParse(Buffer.from(run.join(''))),
  );
  holds(t, property, 10_000);
});

t.test('every byte is judged rightly at every place of a word in a string', (t) => {
  for (const before of ['', 'a', 'ab', 'abc', 'é', '#€', '\\', '\\u00e']) {
    for (let byte = 0; byte < 256; byte++) {
      assertAgreesWithJsonParse(Buffer.from([...Buffer.from(`"${before}`), byte, 0x22]));
      assertAgreesWithJsonParse(
        Buffer.from([...Buffer.from(`"${before}`), byte, ...Buffer.from('#]!    "')]),
      );
    }
  }
  t.pass();
  t.end();
});

t.test('a mutated event is refused with a MeshError or keeps its meaning', (t) => {
  const property = fc.property(events, styles, mutations, (event, style, edits) => {
    const body = mutate(spell(event, style), edits);
    accepts(() => parseBatch(body, LIMITS), MeshError);
    if (!accepts(() => parseEvent(body, LIMITS), MeshError)) return;
    assert.deepEqual(JSON.parse(textOf(parse(body).json)), JSON.parse(textOf(body)));
  });
  holds(t, property, 1500);
});

t.test('numbers, escapes, member order and time stay as written', (t) => {
  const data = String.raw`{"2":637831257272814404,"1":1.10,"a":-0E+0,"a":"\u00E9\/ \ud800\\"}`;
  const text = eventWithRaw(`"data":${data},"time":"2024-05-17t09:30:00.123456789+02:00"`);
  t.equal(textOf(parse(text).json), text);
  t.equal(textOf(parse(`\n${text.replaceAll(',', ' ,\r\n\t')}\n`).json), text);
  t.end();
});

t.test('a syntax error says what was expected, and where', (t) => {
  for (const [text, cause] of [
    ['', 'expected a JSON object but found the end of the input at line 1, column 1'],
    ['[]', 'expected a JSON object but found "["'],
    ['{\r\n "é": 1,\r\n "é" 2}', 'expected ":" but found "2" at line 3, column 6'],
    ["{'id':1}", 'expected a name in double quotes'],
    ['{"data":"a\nb"}', 'expected an escape or a closing quote but found "\\n"'],
    ['{"data":"C:\\dir"}', 'expected an escape such as'],
    ['{"data":[1}', 'expected "," or "]"'],
    ['{"data":NaN}', 'expected a value but found "N"'],
    [`${eventWith({})}}`, 'expected the end of the input'],
  ]) {
    t.throws(() => parse(text), invalid(cause));
  }
  t.end();
});

t.test('only UTF-8 is read, with or without a byte-order mark', (t) => {
  const text = eventWith({ data: 'é' });
  t.equal(textOf(parse(`\ufeff${text}`).json), text);
  t.equal(parseBatch(Buffer.from(`\ufeff[${text}]`), LIMITS).length, 1);
  t.throws(() => parse(Buffer.from(text, 'latin1')), invalid('not valid UTF-8'));
  for (const body of [Buffer.from(text, 'utf16le'), Buffer.from(`\ufeff${text}`, 'utf16le')]) {
    t.throws(() => parse(body), invalid('save it as UTF-8'));
    t.throws(() => parse(body.swap16()), invalid('save it as UTF-8'));
  }
  t.end();
});

t.test('depth costs no call stack', (t) => {
  t.doesNotThrow(() => parse(eventWithRaw(`"data":${nested(200_000)}`), UNLIMITED));
  t.end();
});

t.test('splitMembers gives the raw text of each member', (t) => {
  const split = (text, nesting = 2) => splitMembers(Buffer.from(text), { nesting });
  const members = split('{ "\\u0061": 1.10, "event": {"b": [ ]} }');
  t.strictSame([...members.keys()], ['a', 'event']);
  t.strictSame([...members.values()].map(textOf), ['1.10', '{"b": [ ]}']);
  t.equal(split('{}').size, 0);
  for (const text of ['', '[]', '{"a":1,}', '{} {}', '{"a":1,"a":2}', `{"a":${nested(3)}}`]) {
    t.throws(() => split(text), { code: 'INVALID_REQUEST' }, text);
  }
  t.throws(() => split(Buffer.from('{"a":"é"}', 'latin1')), { code: 'INVALID_REQUEST' });
  t.end();
});

t.test('splitValues gives each value of an array or of JSON Lines on one line', (t) => {
  const split = (text) => splitValues(Buffer.from(text), { nesting: 2 }).map(textOf);
  const values = ['1.10', '"a b"', '{"a":[1]}', 'null'];
  t.strictSame(split('[1.10, "a b", {\n "a": [1]\n}, null]'), values);
  t.strictSame(split('1.10\r\n"a b"\n\n{\n "a": [1]\n}\nnull\n'), values);
  t.strictSame(split(' \n'), []);
  for (const text of ['01', 'truefalse', '1,2', '[1] 2', nested(4)]) {
    t.throws(() => split(text), { code: 'INVALID_REQUEST' }, text);
  }
  t.end();
});
