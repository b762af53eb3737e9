import { gzipSync } from 'node:zlib';
import t from 'tap';
import { contentOf } from '../../../../dist/src/connectors/index.js';
import { recordsOf } from '../../../../dist/src/connectors/plugins/s3/object.js';

const LINES = ['{"n":1}', '{"n":"é"}', '[3]'];
const SAVED = {
  clean: `${LINES.join('\n')}\n`,
  'no last line end': LINES.join('\n'),
  CRLF: `${LINES.join('\r\n')}\r\n`,
  CR: `${LINES.join('\r')}\r`,
  'a byte-order mark': `\ufeff${LINES.join('\n')}\n`,
  'blank lines': `\n${LINES.join('\n \t\r\n\n')}\n `,
};

/** Reads an object that comes in ranges of so many bytes. */
async function read(key, content, { rangeBytes = Infinity, offset = 0 } = {}) {
  const bytes = Buffer.from(content);
  async function* ranges(_, start) {
    for (; start < bytes.length; start += rangeBytes)
      yield bytes.subarray(start, start + rangeBytes);
  }
  const found = [];
  const object = { key, etag: 'e', timeMs: 0 };
  for await (const { record, end } of recordsOf({ read: ranges }, object, offset))
    found.push({ id: record.id, text: record.fault ?? record.data.text ?? record.data, end });
  return found;
}

const textsOf = (found) => found.map(({ text }) => text);

for (const key of ['a.jsonl', 'a.txt']) {
  t.test(`${key} gives the same records however it was saved, cut or resumed`, async (t) => {
    for (const [name, content] of Object.entries(SAVED)) {
      const whole = await read(key, content);
      t.strictSame(textsOf(whole), LINES, name);
      for (const rangeBytes of [1, 2, 7, 8])
        t.strictSame(await read(key, content, { rangeBytes }), whole, `${name}, by ${rangeBytes}`);
      t.strictSame(await read(key, content, { offset: whole[0].end }), whole.slice(1), name);
    }
  });

  t.test(`${key} in UTF-16 is set aside once, with the cause`, async (t) => {
    const found = await read(key, Buffer.from(SAVED['a byte-order mark'], 'utf16le'));
    t.strictSame(textsOf(found), ['the file is UTF-16; save it as UTF-8']);
  });
}

t.test("a record's id has the offset of its line", async (t) => {
  const ids = (await read('a.jsonl', SAVED.CRLF)).map(({ id }) => id);
  t.strictSame(ids, ['a.jsonl:e:0', 'a.jsonl:e:9', 'a.jsonl:e:21']);
});

t.test('JSON behind a byte-order mark is still JSON', async (t) => {
  t.strictSame(textsOf(await read('a.json', '\ufeff{"n":1}')), ['{"n":1}']);
  t.equal(contentOf(Buffer.from('\ufeff{"specversion":"1.0"}')).isEvent, true);
});

t.test('damage at the end of a gzip object costs at most its last 16 KiB', async (t) => {
  const line = `${'x'.repeat(1023)}\n`;
  const damaged = Buffer.concat([gzipSync(line.repeat(50)), Buffer.from('garbage')]);
  const texts = textsOf(await read('a.txt.gz', damaged));
  t.match(texts.pop(), /^the object is not valid gzip/);
  t.equal(texts.length, 48);
});
