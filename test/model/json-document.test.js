import t from 'tap';
import { z } from 'zod';
import { VALUES_MAX } from '../../dist/src/lib/json/scanner.js';
import { parseDocument } from '../../dist/src/model/json-document.js';
import { splitMembers } from '../../dist/src/model/json-split.js';
import { validate } from '../../dist/src/model/validate.js';

const parse = (text) => parseDocument(Buffer.from(text), 'the body');
const listOf = (item, count) => `[${`${item},`.repeat(count - 1)}${item}]`;

t.test('a document means the same however it was saved', async (t) => {
  for (const text of ['{"a":"ë"}', '\ufeff{\r\n\t"a": "ë"\r\n}\r\n\r\n', '\r{\r"a":"ë"\r}'])
    t.strictSame(parse(text), { a: 'ë' });
});

t.test('a slip is named with its line and column', async (t) => {
  for (const [text, message] of [
    ['', /the end of the input at line 1, column 1/],
    ['{\r"a": 1,\r}', /line 3, column 1 .*; is there a comma too many/],
    ['{\r\n"a":\u00a01}', /found "\\u00a0" at line 2, column 5 .*; replace this no-break/],
    ['{"a":\u200b1}', /found "\\u200b" .*invisible space/],
    ['{“a”: 1}', /column 2 .*; use straight double quotes/],
    ['{\n// mine\n}', /line 2, column 1 .*; JSON has no comments/],
    ['```json\n{}\n```', /remove the code fence/],
    ['{}\n\ufeff{}', /line 2, column 1 .*; remove the byte-order mark/],
    [Buffer.from('\ufeff{}', 'utf16le'), /save it as UTF-8/],
    [Buffer.from('"ë"', 'latin1'), /not valid UTF-8/],
    ['{"token": hunter2}', /found "h" at line 1, column 11 of the JSON$/],
  ])
    t.throws(() => parse(text), { code: 'INVALID_REQUEST', message });
});

t.test('at most 500,000 values are built, besides the numbers of lists', async (t) => {
  t.equal(parse(listOf('{}', 499_999)).length, 499_999);
  t.equal(parse(listOf('-1', 600_000)).length, 600_000);
  const wide = `{${'"":0,'.repeat(500_000)}"":0}`;
  for (const text of [listOf('{}', 500_000), wide, '['.repeat(2_000_000)])
    t.throws(() => parse(text), { code: 'BODY_TOO_LARGE', message: /more than 500000/ });
  t.throws(() => splitMembers(Buffer.from(wide), { nesting: 1 }), /more than 500000/);
});

t.test('a flood of bad items is refused like one', async (t) => {
  const check = (item) => () =>
    validate(z.array(z.array(item)), [Array(200_000).fill(0)], 'field', 'BAD_EVENT');
  t.throws(check(z.string()), { code: 'BAD_EVENT', message: /^invalid field '\[0\]\[0\]'/ });
  t.throws(check(z.int().min(1)), { code: 'BAD_EVENT', message: /^too many invalid fields/ });
});

t.test('one number too many whose spelling must be kept is too large a body', (t) => {
  const body = Buffer.from(`[${'1.0,'.repeat(VALUES_MAX)}1.0]`);
  t.throws(() => parseDocument(body, 'the body', new Set(['data'])), { code: 'BODY_TOO_LARGE' });
  t.end();
});
