import assert from 'node:assert/strict';
import fc from 'fast-check';
import t from 'tap';
import { parseBatch } from '../../../dist/src/model/event/index.js';
import { LIMITS, eventWith, eventWithRaw, events, holds, invalid } from './support.js';
import { nested, parse, spell, styles } from './support.js';

const batch = (text, limits) => parseBatch(Buffer.from(text), { ...LIMITS, ...limits });
const good = eventWith({});

t.test('an array and JSON Lines give what each event gives alone', (t) => {
  const property = fc.property(fc.array(fc.tuple(events, styles), { maxLength: 4 }), (pairs) => {
    const texts = pairs.map(([event, style]) => spell(event, style));
    const alone = texts.map((text) => parse(text));
    assert.deepEqual(batch(`[${texts.join()}]`), alone);
    assert.deepEqual(batch(texts.join('\r\n\r\n')), alone);
  });
  holds(t, property, 100);
});

t.test('a batch may be empty', (t) => {
  for (const text of ['', '\n', '[]', ' [\n] ']) t.strictSame(batch(text), []);
  t.end();
});

t.test('a refusal carries the index of the event', (t) => {
  for (const [text, index, cause] of [
    [`[${eventWith({ id: '' })}]`, 0, '"id" must not be empty (event at index 0)'],
    [`[${good},${good},7]`, 2, 'expected a JSON object'],
    [`[${good},]`, 1, 'expected a JSON object'],
    [`[${good}`, 1, 'expected "," or "]"'],
    [`${good},${good}`, 1, 'expected a line break'],
    [`${good}\n{"id":}`, 1, 'line 2, column 7 of the JSON (event at index 1)'],
    [Buffer.from(`${good}\n${eventWith({ data: 'é' })}`, 'latin1'), 1, 'not valid UTF-8'],
    [`[${good}] x`, undefined, 'expected the end of the input'],
  ]) {
    t.throws(() => batch(text), { ...invalid(cause), index }, cause);
  }
  t.end();
});

t.test('the limits apply to each event, not to what surrounds it', (t) => {
  const text = eventWithRaw('"data":[true, -1.5e3, "\\u00e9 and more"]');
  t.equal(batch(`[ ${text} , ${text} ]`, { eventBytes: text.length }).length, 2);
  for (let eventBytes = good.length; eventBytes < text.length; eventBytes++) {
    t.throws(() => batch(`[${good},${text}]`, { eventBytes }), {
      code: 'EVENT_TOO_LARGE',
      index: 1,
    });
  }
  t.equal(batch(`[${eventWithRaw(`"data":${nested(255)}`)}]`).length, 1);
  t.end();
});

t.test('an oversized event is refused before its end is read', (t) => {
  const unfinished = `[{"data":"${'x'.repeat(200)}\0`;
  t.throws(() => batch(unfinished, { eventBytes: 100 }), { code: 'EVENT_TOO_LARGE', index: 0 });
  t.end();
});
