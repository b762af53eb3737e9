import {
  appendFileSync,
  copyFileSync,
  mkdirSync,
  readFileSync,
  renameSync,
  rmSync,
  truncateSync,
  utimesSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { SinkEntry } from '../../../../dist/src/connectors/sdk/entry.js';
import t from 'tap';
import { file } from '../../../../dist/src/connectors/plugins/file/index.js';
import { range } from '../../../../dist/src/lib/collections.js';
import { scratchFolder } from '../../../support/folders.js';
import { eventually } from '../../../support/wait.js';
import { follow, saved } from './support.js';

// Through the plugin's own interface. contract.test.js runs it in a worker.

const openSink = await file.sink.load();

const ROWS = [
  { id: '007', name: 'Zoë, "Z"', total: '9007199254740993.10' },
  { id: '8', name: 'two\nlines', total: '' },
];
const csv = (d, end) =>
  `id${d}name${d}total${end}007${d}"Zoë, ""Z"""${d}9007199254740993.10${end}8${d}"two\nlines"${d}${end}`;

t.test('CSV gives the same rows however a spreadsheet has saved it', async (t) => {
  for (const [form, content, config] of [
    ['clean', csv(',', '\n')],
    ['CRLF and a byte-order mark', `\ufeff${csv(',', '\r\n')}`],
    ['CR', csv(',', '\r')],
    ['semicolons', csv(';', '\r\n')],
    ['a space after each comma', csv(', ', '\n')],
    ['tabs', csv('\t', '\n')],
    ['a sep line', `\ufeffsep=;\r\n${csv(';', '\r\n')}`],
    ['no last line end', csv(',', '\n').trimEnd()],
    ['empty rows and columns', `\n,,,,\n${csv(',', ',,\n\n,,,,\n')}`],
    ['a quoted and padded header', csv(',', '\n').replace('id,name,total', '"id", name ,total ')],
    ['a title that is skipped', `Orders, all\r\n${csv(',', '\r\n')}`, { skipLines: '1' }],
  ]) {
    t.strictSame(await follow(t, saved('a.CSV', content), config).until(2), ROWS, form);
  }
});

t.test('a header of 100,000 columns is read', async (t) => {
  const row = range(100_000).join();
  const [value] = await follow(t, saved('wide.csv', `${row}\n${row}\n`), { header: true }).until(1);
  t.equal(value[99_999], '99999');
});

t.test('a file that cannot be read as it is gets a message with the cause', async (t) => {
  for (const [name, content, cause, config] of [
    ['a.csv', `Orders\n${csv(';', '\n')}`, /config\.skipLines.*a title above the header/],
    ['a.csv', `Orders,,\n${csv(',', '\n')}`, /config\.skipLines/],
    ['a.csv', `Orders\nby Li\n${csv(';', '\n')}`, /config\.skipLines/],
    ['a.csv', 'a,a\n1,2\n', /two columns named "a"/],
    ['a.csv', csv(',', '\n'), /config\.key: the columns are id, name, total/, { key: 'ID' }],
    ['a.csv', Buffer.from(`\ufeff${csv(',', '\n')}`, 'utf16le'), /UTF-16/],
    ['a.txt', Buffer.from('a line\n', 'utf16le'), /UTF-16/],
    ['a.xlsx', 'PK\x03\x04....', /workbook/],
    ['a.json', '[\n  {"a": 1}\n]\n', /one JSON document/],
    ['a.txt', 'x'.repeat(17 * 2 ** 20), /longer than 16 MiB/],
  ]) {
    await t.rejects(follow(t, saved(name, content), config).until(1), cause);
  }
});

t.test('a first row that may be data stops the source, which names the setting', async (t) => {
  for (const [content, cause] of [
    ['1,Ann,9.50\n2,Bob,3\n', /no header, since its first row has "1"/],
    ['1,Ann,9.50\n', /no header/],
    ['Ann;31.01.2026\nBob;01.02.2026\n', /has "31.01.2026"/],
    ['Ann,ann@example.com\nBob,bob@example.com\n', /has "ann@example.com"/],
    ['A-17,Ann\nA-18,Bob\n', /has "A-17"/],
    ['Ann,open\nBob,open\n', /has "open"/],
    ['Ann,\nBob,12\n', /If there is no header/],
    ['Ann,n/a\nBob,12\n', /may be a header or data/],
    ['Ann,Oslo\nBob,Rome\n', /first row, "Ann,Oslo", may be a header or data/],
    ['Peru,2025,2026\nChile,1,2\n', /has "2025"/],
    ['2025,2026\n1,2\n', /has "2025"/],
    ['Ann;Oslo\nBob;Rome\n', /first row, "Ann;Oslo", may be/],
    ...[
      'Ann,absent\nBob,12\nCy,14\n',
      'Ann,sick\nBob,12\nCy,late\nDi,14\n',
      'Ford,Focus\nAudi,A4\nBMW,X5\n',
      'admin,Ann\nuser1,Bob\nuser2,Cy\n',
      'iphone,apple\nPixel,Google\n',
      'Kansas City,Panama City\nOslo,Rome\n',
      'Boise,ID\nAustin,TX\n',
      'test message\nhello\n',
      'what is your name,question\nhello,greeting\n',
      'host,db\nport,5432\ntimeout,30\n',
    ].map((content) => [content, /may be a header or data/]),
  ]) {
    const run = follow(t, saved('a.csv', content));
    await t.rejects(run.until(1), cause, content);
    t.match(run.error.message, /config\.header/);
  }
  const alone = follow(t, saved('a.csv', 'Ann,Oslo\n'));
  await eventually(() => /config\.header/.test(alone.warnings));
});

t.test('a header is known by the rows below it, by its words, or by a setting', async (t) => {
  const [ann, bob] = ['Ann,Oslo\n', 'Bob,Rome\n'];
  for (const [content, config, first] of [
    ['Wer,Betrag\nAnn,"9,50 €"\n', {}, { Wer: 'Ann', Betrag: '9,50 €' }],
    ['Wer,Nummer\nAnn,A-17\n', {}, { Wer: 'Ann', Nummer: 'A-17' }],
    [`wer,wo\n${ann}${bob}`, {}, { wer: 'Ann', wo: 'Oslo' }],
    [`First Name,homeCity\n${ann}`, {}, { 'First Name': 'Ann', homeCity: 'Oslo' }],
    [`Wer,Wo\n${ann}`, { key: 'Wo' }, { Wer: 'Ann', Wo: 'Oslo' }],
    [`2025,2026\n${ann}`, { header: 'true' }, { 2025: 'Ann', 2026: 'Oslo' }],
    [ann, { header: 'false' }, { column1: 'Ann', column2: 'Oslo' }],
    [`Ann,\n${bob}`, { header: false }, { column1: 'Ann', column2: '' }],
    [ann + bob, { columns: 'a, b' }, { a: 'Ann', b: 'Oslo' }],
    [`a,b\n${ann}`, { columns: ['a', 'b'] }, { a: 'Ann', b: 'Oslo' }],
    [`x,y\n${ann}`, { columns: ['a', 'b'], header: true }, { a: 'Ann', b: 'Oslo' }],
  ]) {
    t.strictSame((await follow(t, saved('a.csv', content), config).until(1))[0], first, content);
  }
});

t.test('an everyday header needs no setting', async (t) => {
  for (const content of [
    'name,city\nAnn,Paris',
    'id,name\n1,Ann',
    'id,name\nab,ann',
    'Name\nAnn',
    'Pet Name,Breed\nRex,Collie',
    'Name,Department\nAnn,Sales',
    'Title,Author,Genre\nDune,Herbert,SciFi',
    'question,answer\nwhy?,because',
    'level,message\ninfo,started',
    'col1,col2\nval1,val2',
    'billing_city,isActive\nparis,yes',
    'Vorname,Ort\nAnna,Bonn',
    '姓名,城市\n张三,北京',
    'word,count\nword,12',
    'country,2025,2026\nPeru,1,',
    'Zeit,Druck\ns,bar\n1,2\n2,3',
  ]) {
    const [names, cells] = content.split('\n').map((row) => row.split(','));
    const [first] = await follow(t, saved('a.csv', `${content}\n`)).until(1);
    t.strictSame(first, Object.fromEntries(names.map((name, at) => [name, cells[at]])), content);
  }
});

t.test('a last line without an end comes again, whole, only if it grows', async (t) => {
  const path = saved('a.csv', 'n,total\n1,12');
  const first = follow(t, path);
  await first.until(1);
  const run = follow(t, path, { position: await first.stop() });
  appendFileSync(path, '3');
  await run.until(1);
  appendFileSync(path, '\r\n2,5\r\n');
  t.strictSame(await run.until(2), [
    { n: '1', total: '123' },
    { n: '2', total: '5' },
  ]);
  t.not(run.records[0].id, first.records[0].id);
});

t.test('a bad row is kept as it was, and the others go on', async (t) => {
  const rows = follow(
    t,
    saved('a.csv', Buffer.from('a,b\n1\nZo\xeb,2\n1,2,3\n5" disk,x\n', 'latin1')),
    { key: 'b' },
  );
  t.match(await rows.until(4), [
    { fault: /1 cells/ },
    { fault: /not UTF-8/ },
    { fault: /3 cells/ },
    { a: '5" disk' },
  ]);
  t.strictSame([rows.records[1].data.toString('latin1'), rows.records[3].key], ['Zo\xeb,2\n', 'x']);

  const event = '{"specversion":"1.0","id":"e","source":"s","type":"t"}';
  const lines = follow(
    t,
    saved('a.jsonl', `\ufeff{"k":9007199254740993}\r\n\r\n {oops\r\n{}\r\n${event}`),
    { key: 'k' },
  );
  t.match(await lines.until(4), [{}, { fault: /not JSON/ }, { fault: /config\.key/ }, { id: 'e' }]);
  t.match(lines.records, [
    { key: '9007199254740993', data: { text: '{"k":9007199254740993}' } },
    { data: ' {oops' },
    {},
    { isEvent: true },
  ]);
});

t.test('half a write is waited for', async (t) => {
  for (const [name, first, rest, whole, config] of [
    ['a.jsonl', '{"a":1}\n{"a":', '2}', { a: 2 }],
    ['a.csv', 'a,b\n1,2\n3,"x\n', 'y"\n', { a: '3', b: 'x\ny' }],
    ['a.txt', 'one\ntw', 'o\n', 'two', { settleMs: 60_000 }],
  ]) {
    const path = saved(name, first);
    const run = follow(t, path, config);
    await run.until(1);
    if (!config) await eventually(() => /waiting for the rest/.test(run.warnings));
    appendFileSync(path, rest);
    t.strictSame((await run.until(2)).slice(1), [whole]);
  }
});

t.test('from any position it gives the same records, with the same ids', async (t) => {
  const rows = range(5000).map((n) => `${n},"a\r\nb ${'é'.repeat(n % 40)}"\r\n`);
  const path = saved('a.csv', `\ufeffn,text\r\n${rows.slice(0, 1234).join('')}`);
  const first = follow(t, path);
  await first.until(1234);
  const position = await first.stop();
  appendFileSync(path, rows.slice(1234).join(''));
  const [second, whole] = [follow(t, path, { position }), follow(t, path)];
  await Promise.all([second.until(5000 - 1234), whole.until(5000)]);
  t.equal(JSON.stringify([...first.records, ...second.records]), JSON.stringify(whole.records));
  t.equal(whole.values.map(({ n }) => n).join(), range(5000).join());
});

const ROTATIONS = {
  renamed(path) {
    renameSync(path, `${path}.1`);
    appendFileSync(`${path}.1`, 'two');
    writeFileSync(path, 'one\nthree\n');
  },
  'renamed to anything'(path) {
    appendFileSync(path, 'two\n');
    renameSync(path, join(path, '../old'));
    writeFileSync(path, 'one\nthree\n');
  },
  'copied and cut'(path) {
    appendFileSync(path, 'two\none\n');
    copyFileSync(path, `${path}-20260131`);
    truncateSync(path);
    appendFileSync(path, 'three\n');
  },
  'rotated twice'(path) {
    appendFileSync(path, 'two\n');
    renameSync(path, `${path}.2`);
    writeFileSync(`${path}.1`, 'one\n');
    writeFileSync(path, 'three\n');
  },
  'saved by an editor'(path) {
    writeFileSync(`${path}~`, 'one\ntwo\none\nthree\n');
    renameSync(`${path}~`, path);
  },
  replaced(path) {
    rmSync(path);
    writeFileSync(path, 'two\none\nthree\n');
  },
};

for (const [name, rotate] of Object.entries(ROTATIONS)) {
  t.test(`a file that is ${name} loses no line and repeats none`, async (t) => {
    for (const isWatched of [true, false]) {
      const path = saved('app.log', 'one\n');
      writeFileSync(`${path}.9`, 'long ago\n');
      utimesSync(`${path}.9`, 1, 1);
      let run = follow(t, path, { settleMs: 60_000 });
      await run.until(1);
      const position = isWatched ? undefined : await run.stop();
      const [{ id }] = run.records;
      rotate(path);
      if (!isWatched) run = follow(t, path, { position, settleMs: 60_000 });
      t.strictSame((await run.until(isWatched ? 4 : 3)).slice(isWatched ? 1 : 0), [
        'two',
        'one',
        'three',
      ]);
      t.equal(new Set([id, ...run.records.map(({ id }) => id)]).size, 4, 'ids differ');
    }
  });
}

t.test('a file that was left empty, and then filled, copied and cut, loses no line', async (t) => {
  const path = saved('app.log', '');
  writeFileSync(`${path}.2`, 'long ago\n');
  utimesSync(`${path}.2`, 1, 1);
  utimesSync(path, 2, 2);
  const first = follow(t, path);
  await eventually(() => first.position);
  const position = await first.stop();
  writeFileSync(`${path}.1`, 'one\n');
  writeFileSync(path, 'two\n');
  const second = follow(t, path, { position });
  await eventually(() => second.values.includes('two'));
  t.strictSame(second.values, ['one', 'two']);
});

t.test('the sink refuses what it cannot sync', { skip: process.platform === 'win32' }, (t) =>
  t.rejects(openSink({ path: '/dev/null' }), /config\.path: .* is not a file/),
);

t.test('a file that is not there yet is waited for', async (t) => {
  const folder = join(scratchFolder(), 'later');
  const run = follow(t, join(folder, 'a.txt'));
  await eventually(() => /is not there yet/.test(run.warnings));
  mkdirSync(folder);
  writeFileSync(join(folder, 'a.txt'), 'x');
  t.strictSame(await run.until(1), ['x']);
});

t.test('the sink cuts a torn last line, and no other', async (t) => {
  const entry = new SinkEntry({ raw: '{"n":2}' });
  for (const [before, kept] of [
    [`{"n":1}\n{"n":"${'x'.repeat(100_000)}`, '{"n":1}\n'],
    ['{"n', ''],
    ['{"n":1}\n\0\0\0', '{"n":1}\n'],
    ['{"n":1}', '{"n":1}\n'],
    ['my notes', 'my notes\n'],
  ]) {
    const path = saved('out.jsonl', before);
    const sink = await openSink({ path });
    await sink.writeBatch([entry]);
    await sink.close();
    t.equal(readFileSync(path, 'utf8'), `${kept}{"n":2}\n`);
  }
});
