import assert from 'node:assert/strict';
import fc from 'fast-check';
import t from 'tap';
import { attributesOf, toAttributeText } from '../../../dist/src/model/event/index.js';
import { withAttributes } from '../../../dist/src/model/event/index.js';
import { attributeValues, eventWith, eventWithRaw, events, extensionNames } from './support.js';
import { holds, invalid, parse, spell, styles, textOf, withoutData } from './support.js';

/** As the JSON arrives from another thread: no longer a Buffer. */
const jsonOf = (text) => new Uint8Array(parse(text).json);

t.test('attributesOf gives every attribute but the nulls, and no data', (t) => {
  const property = fc.property(events, styles, (event, style) => {
    const present = Object.entries(withoutData(event)).filter(([, value]) => value !== null);
    assert.deepEqual({ ...attributesOf(jsonOf(spell(event, style))) }, Object.fromEntries(present));
  });
  holds(t, property);
});

t.test('attributes are found on both sides of large data of any kind', (t) => {
  const text = `${'x'.repeat(600)}]}`;
  const large = fc.constantFrom({ text }, [[text], '"'], text, `${text}\\`, `"${text}","xa":"b`);
  const property = fc.property(events, large, styles, (small, data, style) => {
    const entries = Object.entries(withoutData(small));
    const event = Object.fromEntries(entries.toSpliced(style[0], 0, ['data', data]));
    const present = entries.filter(([, value]) => value !== null);
    const json = jsonOf(spell(event, style));
    assert.deepEqual({ ...attributesOf(json) }, Object.fromEntries(present));
    assert.deepEqual(JSON.parse(textOf(withAttributes(json, { id: 'x' }))), { ...event, id: 'x' });
  });
  holds(t, property);
});

t.test('constructor is an ordinary attribute', (t) => {
  t.equal(attributesOf(jsonOf(eventWith({}))).constructor, undefined);
  const json = withAttributes(jsonOf(eventWith({ constructor: 'x' })), { other: 1 });
  t.equal(attributesOf(json).constructor, 'x');
  t.end();
});

t.test('withAttributes sets and removes as it would on the parsed object', (t) => {
  const changeSets = fc.dictionary(extensionNames, fc.option(attributeValues, { freq: 2 }));
  const property = fc.property(events, styles, changeSets, (event, style, changes) => {
    const changed = parse(withAttributes(jsonOf(spell(event, style)), changes));
    const kept = Object.entries({ ...event, ...changes }).filter(([key]) => changes[key] !== null);
    assert.deepEqual(Object.entries(JSON.parse(textOf(changed.json))), kept);
  });
  holds(t, property);
});

t.test('adding and then removing gives the original bytes', (t) => {
  const property = fc.property(events, styles, attributeValues, (event, style, value) => {
    const json = jsonOf(spell(event, style));
    const added = withAttributes(json, { dlqreason: value, dlqattempts: 6 });
    const removed = withAttributes(added, { dlqattempts: null, dlqreason: null });
    assert.equal(textOf(removed), textOf(json));
  });
  holds(t, property);
});

t.test('withAttributes touches no other byte', (t) => {
  const change = (text, changes) => textOf(withAttributes(jsonOf(text), changes));
  t.equal(
    change(eventWithRaw(' "\\u0061" : 1 , "data": {"a": 1.10} '), { a: 'é', b: true }),
    eventWithRaw(' "\\u0061" : "é" , "data": {"a": 1.10},"b":true '),
  );
  const rest = eventWith({}).slice(1);
  t.equal(change(`{ "a":1, "b":2, ${rest}`, { a: null, b: null, c: null }), `{ ${rest}`);
  t.end();
});

t.test('a change that would make the event invalid is refused', (t) => {
  const json = jsonOf(eventWith({}));
  for (const [changes, cause] of [
    [{ id: null }, '"id" is required'],
    [{ specversion: '0.3' }, 'not supported'],
    [{ data: 1 }, '"data" is not an attribute'],
    [{ 'a"b': 1 }, 'lower-case ASCII'],
    [{ time: 'now' }, 'RFC 3339'],
    [{ size: 0.5 }, '32-bit integer'],
    [{ reason: 'a\nb' }, 'U+000A'],
  ]) {
    t.throws(() => withAttributes(json, changes), invalid(cause), cause);
  }
  t.end();
});

t.test('toAttributeText makes any text fit for an attribute', (t) => {
  t.equal(toAttributeText('a\nb\ud800c\uffff😀'), 'a b c 😀');
  t.end();
});
