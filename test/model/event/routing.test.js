import assert from 'node:assert/strict';
import { hash } from 'node:crypto';
import { crc32 } from 'node:zlib';
import fc from 'fast-check';
import t from 'tap';
import { eventWith, eventWithRaw, events, holds, parse, spell, styles } from './support.js';

const parseWith = (members) => parse(eventWith(members));

t.test('the key is partitionkey as text, and the hash follows it', (t) => {
  t.has(parseWith({ partitionkey: 'é😀' }), { key: 'é😀', hash: crc32(Buffer.from('é😀')) });
  t.has(parseWith({ partitionkey: 0 }), { key: '0', hash: crc32('0') });
  for (const partitionkey of [undefined, null, '']) {
    t.has(parseWith({ partitionkey }), { key: null, hash: crc32('/shop\ne1') });
  }
  t.end();
});

t.test('a long key is bounded, well formed and still distinct', (t) => {
  t.equal(parseWith({ partitionkey: 'k'.repeat(128) }).key, 'k'.repeat(128));
  const longKeys = ['k'.repeat(129), 'k'.repeat(130), '😀'.repeat(65), `k${'😀'.repeat(65)}`];
  const keys = new Set();
  for (const partitionkey of longKeys) {
    const event = parseWith({ partitionkey });
    t.ok(event.key.length <= 128 && event.key.isWellFormed());
    t.equal(event.hash, crc32(partitionkey));
    keys.add(event.key);
  }
  t.equal(keys.size, longKeys.length);
  t.end();
});

t.test('an event expires at time plus emttl', (t) => {
  const expiry = (time, emttl) => parseWith({ time, emttl }).expiresAtMs;
  const time = '1970-01-01T00:00:01Z';
  t.equal(expiry(time, 500), 1500);
  t.equal(expiry(time, 0), 1000);
  t.equal(expiry(time, '5000000000'), 5_000_001_000);
  t.equal(expiry('1970-01-01t02:00:01.250999+02:00', 1), 1251);
  t.equal(expiry('1970-01-01T00:00:60z', 1), 60_001);
  t.equal(expiry(undefined, 500), null);
  for (const emttl of [undefined, '', 'soon', '0x10', true, '9'.repeat(400)]) {
    t.equal(expiry(time, emttl), null);
  }
  t.end();
});

t.test('the digest keeps its stored form', (t) => {
  const input = 'id=e1\nn=5\nsource=/shop\nspecversion=1.0\ntype=order.created\n:json["é"]';
  const sha = hash('sha256', input, 'buffer');
  t.strictSame(parseWith({ n: 5, data: ['é'] }).digest, [
    sha.readUIntBE(0, 6),
    sha.readUIntBE(6, 6),
  ]);
  t.end();
});

t.test('the digest ignores member order, white space and null attributes', (t) => {
  const property = fc.property(events, styles, (event, style) => {
    const other = Object.fromEntries([['absent', null], ...Object.entries(event).reverse()]);
    const { digest } = parse(spell(other, style, { escapes: false }));
    assert.deepEqual(digest, parse(JSON.stringify(event)).digest);
  });
  holds(t, property);
});

t.test('the digest ignores how attributes and base64 are spelled', (t) => {
  const spelled = String.raw`"n":"5","\u006fk":"true","s":"\u00e9","data_base64":"\u002b\/8="`;
  const plain = parseWith({ n: 5, ok: true, s: 'é', data_base64: '+/8=' });
  t.strictSame(parse(eventWithRaw(spelled)).digest, plain.digest);
  t.end();
});

t.test('the digest tells different content apart', (t) => {
  const large = 'x'.repeat(100_000);
  const variants = [
    ...[{}, { id: 'e2' }, { a: '' }, { a: 'bc' }, { ab: 'c' }, { a: 'b=c' }, { a: 'b', c: '' }],
    ...[null, '', 'null', 1234, '1234', ['a b'], ['ab'], [1, 2], [12]].map((data) => ({ data })),
    ...[{ data_base64: '' }, { data_base64: '1234' }, { data_base64: 'null' }],
    ...[{ data: `${large}1` }, { data: `${large}2` }],
    ...[1, 2].map((data) => ({ subject: '€'.repeat(30_000), data })),
  ];
  t.equal(
    new Set(variants.map((members) => String(parseWith(members).digest))).size,
    variants.length,
  );
  t.end();
});
