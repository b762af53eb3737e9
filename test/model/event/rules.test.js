import t from 'tap';
import { eventWith, eventWithRaw, invalid, nested, parse } from './support.js';

t.test('each broken rule is named', (t) => {
  for (const [members, cause] of [
    [{ specversion: undefined }, '"specversion" is required'],
    [{ specversion: '0.3', id: undefined }, '"specversion" "0.3" is not supported'],
    [{ specversion: 1 }, '"specversion" must be a string'],
    ...['id', 'source', 'type'].flatMap((name) => [
      [{ [name]: undefined }, `"${name}" is required`],
      [{ [name]: null }, `"${name}" is required`],
      [{ [name]: '' }, `"${name}" must not be empty`],
      [{ [name]: 7 }, `"${name}" must be a string`],
    ]),
    ...['subject', 'time', 'dataschema', 'datacontenttype'].map((name) => [
      { [name]: true },
      `"${name}" must be a string`,
    ]),
    ...['traceId', 'trace_id', 'é', '', '__proto__'].map((name) => [
      { [name]: 'x' },
      `name "${name}" must consist of lower-case ASCII letters and digits`,
    ]),
    [{ tags: [] }, '"tags" must be a string, an integer or a boolean'],
    [{ tags: {} }, '"tags" must be a string, an integer or a boolean'],
    ...[2 ** 31, -(2 ** 31) - 1, 1.5, 1e30].map((size) => [
      { size },
      '"size" is not a 32-bit integer; send it as a string',
    ]),
    ...['000A', '007F', '009F', 'FDD0', 'FFFE', '10FFFF', 'D800', 'DFFF'].map((hex) => [
      { subject: `a${String.fromCodePoint(parseInt(hex, 16))}` },
      `"subject" holds U+${hex}`,
    ]),
    [{ data: null, data_base64: '' }, '"data" and "data_base64" exclude each other'],
    [{ data_base64: 1234 }, '"data_base64" must be a string'],
    ...['YQ', 'Y===', 'YQ=a', 'a-_b', 'YWJ\n', 'YQ==YQ==', 'YWé'].map((text) => [
      { data_base64: text },
      '"data_base64" must be standard base64',
    ]),
  ]) {
    t.throws(() => parse(eventWith(members)), invalid(cause), cause);
  }
  t.throws(() => parse(eventWithRaw('"size":1.0')), invalid('not a 32-bit integer'));
  t.end();
});

t.test('what the rules allow is accepted', (t) => {
  for (const members of [
    { source: 'not a URI: é' },
    { constructor: 'x', 123: 1, averyveryverylongextensionname: false },
    { low: -(2 ** 31), high: 2 ** 31 - 1, empty: '', subject: '\u00a0\ufffd😀' },
    { subject: null, time: null, extension: null },
    { data: 'x', data_base64: null },
    { data: '\0\uffff' },
    ...['', 'YQ==', 'YWI=', '+/+/'].map((text) => ({ data_base64: text })),
  ]) {
    t.doesNotThrow(() => parse(eventWith(members)), JSON.stringify(members));
  }
  t.end();
});

t.test('time is RFC 3339 on a day that exists', (t) => {
  for (const time of [
    '2024-02-29T00:00:00Z',
    '2000-02-29t23:59:59.123456789z',
    '2016-12-31T23:59:60-00:00',
    '0001-01-31T00:00:00+23:59',
  ]) {
    t.doesNotThrow(() => parse(eventWith({ time })), time);
  }
  for (const time of [
    '',
    '2024-05-17',
    '2024-05-17T09:30:00',
    '2024-05-17 09:30:00Z',
    '2024-05-17T24:00:00Z',
    '2024-05-17T09:30:00+0200',
    '2024-13-01T00:00:00Z',
    '2024-04-31T00:00:00Z',
    '2023-02-29T00:00:00Z',
    '1900-02-29T00:00:00Z',
  ]) {
    t.throws(() => parse(eventWith({ time })), invalid('"time" must be a real date'), time);
  }
  t.end();
});

t.test('a member may appear once, however it is spelled', (t) => {
  for (const members of ['"id":"2"', '"\\u0069d":"2"', '"a":null,"a":1', '"data":1,"data":1']) {
    t.throws(() => parse(eventWithRaw(members)), invalid('appears more than once'), members);
  }
  t.end();
});

t.test('an event is not mistaken for an earlier one with similar names', (t) => {
  parse(eventWith({ ab: 1, ac: 2 }));
  t.throws(() => parse(eventWith({ ab: 1, aC: 2 })), invalid('"aC"'));
  t.throws(() => parse(eventWith({ ab: 1, ac_: 2 })), invalid('"ac_"'));
  t.throws(() => parse(eventWithRaw('"ab":1,"ab":2')), invalid('more than once'));
  t.end();
});

t.test('a message quotes only the start of long text', (t) => {
  const long = 'X'.repeat(10_000);
  for (const members of [{ [long]: 1 }, { time: long }, { specversion: long }]) {
    t.throws(() => parse(eventWith(members)), { message: /^.{1,250}$/ });
  }
  t.end();
});

t.test('each limit admits its value and refuses one more', (t) => {
  const text = eventWith({ data: 'é' });
  const eventBytes = Buffer.byteLength(text);
  t.doesNotThrow(() => parse(text, { eventBytes }));
  t.throws(() => parse(text, { eventBytes: eventBytes - 1 }), {
    code: 'EVENT_TOO_LARGE',
    message: `payload too large (max ${eventBytes - 1} bytes)`,
  });

  t.doesNotThrow(() => parse(eventWithRaw(`"data":${nested(255)}`)));
  t.throws(() => parse(eventWithRaw(`"data":${nested(256)}`)), invalid('(max 256 levels)'));

  for (const data of [{}, { data: 1 }, { data: 1, data_base64: null }]) {
    const event = eventWith({ extra: 1, ...data });
    t.doesNotThrow(() => parse(event, { attributes: 5 }));
    t.throws(() => parse(event, { attributes: 4 }), invalid('too many attributes (max 4)'));
  }
  t.end();
});
