import {
  appendFileSync,
  closeSync,
  copyFileSync,
  existsSync,
  openSync,
  promises,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  truncateSync,
  utimesSync,
  writeFileSync,
  writeSync,
} from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { dirname } from 'node:path';
import { gzipSync } from 'node:zlib';
import t from 'tap';
import { range } from '../../../../dist/src/lib/collections.js';
import { eventually } from '../../../support/wait.js';
import { follow, saved } from './support.js';

// Files that are saved again, rotated or cut. Each change is made under a running source and under
// a stopped one.

t.jobs = 8;

const linesOf = (values) => values.map((value) => `${value}\n`).join('');

/** Reads so many records, makes the change, and gives a run that has only what comes after them. */
async function changed(t, path, count, isRunning, change, config) {
  const run = follow(t, path, config);
  await run.until(count);
  const position = isRunning ? undefined : await run.stop();
  const ids = run.records.splice(0).map(({ id }) => id);
  run.values.length = 0;
  change();
  return Object.assign(isRunning ? run : follow(t, path, { ...config, position }), { ids });
}

function testBothWays(name, check) {
  for (const isRunning of [true, false])
    t.test(`${name}, while the source ${isRunning ? 'runs' : 'is stopped'}`, (t) =>
      check(t, isRunning),
    );
}

const SAVES = {
  'in place': (path, text) => writeFileSync(path, text),
  'without being cut': (path, text) => {
    writeFileSync(path, text, { flag: 'r+' });
    truncateSync(path, text.length);
  },
  'by a rename': (path, text) => {
    writeFileSync(`${path}~`, text);
    renameSync(`${path}~`, path);
  },
};

for (const [way, save] of Object.entries(SAVES)) {
  testBothWays(`an early row that is changed ${way} is noticed`, async (t, isRunning) => {
    const rows = range(1000).map((n) => `row ${1000 + n}`);
    const edited = rows.with(400, 'row XXXX');
    for (const after of [edited, [...edited, 'more'], edited.slice(0, -1)]) {
      const path = saved('a.txt', linesOf(rows));
      const run = await changed(t, path, 1000, isRunning, () => save(path, linesOf(after)));
      t.strictSame(await run.until(after.length), after);
      t.equal(new Set([...run.ids, ...run.records.map(({ id }) => id)]).size, 1000 + after.length);
    }
  });
}

testBothWays('a change is noticed even if the time is put back', async (t, isRunning) => {
  const rows = range(1000).map((n) => `row ${1000 + n}`);
  const path = saved('a.txt', linesOf(rows));
  utimesSync(path, 1, 1);
  const run = await changed(t, path, 1000, isRunning, () => {
    writeFileSync(path, 'R', { flag: 'r+' });
    utimesSync(path, 1, 1);
  });
  t.strictSame(await run.until(1000), rows.with(0, 'Row 1000'));
});

/** As logrotate does it. With `keepsTimes` false, as a script that compresses by a pipe does. */
function rotate(path, { plain = 0, keepsTimes = true, isCopied = false } = {}) {
  for (const count of [4, 3, 2, 1])
    for (const end of ['', '.gz'])
      if (existsSync(`${path}.${count}${end}`))
        renameSync(`${path}.${count}${end}`, `${path}.${count + 1}${end}`);
  (isCopied ? copyFileSync : renameSync)(path, `${path}.1`);
  writeFileSync(path, '');
  if (existsSync(`${path}.${plain + 1}`)) compress(`${path}.${plain + 1}`, keepsTimes);
}

function compress(path, keepsTimes = true) {
  const { atime, mtimeMs } = statSync(path);
  writeFileSync(`${path}.gz`, gzipSync(readFileSync(path)));
  if (keepsTimes) utimesSync(`${path}.gz`, atime, mtimeMs / 1000);
  rmSync(path);
}

const renamedTo = (nameOf) => (path, turn) => {
  renameSync(path, nameOf(path, turn));
  compress(nameOf(path, turn));
  writeFileSync(path, '');
};

const ROTATIONS = {
  'counted and gzipped': (path) => rotate(path),
  'counted, and gzipped a turn later': (path) => rotate(path, { plain: 1, keepsTimes: false }),
  'counted and plain': (path) => rotate(path, { plain: 9 }),
  'copied, cut and gzipped': (path) => rotate(path, { isCopied: true }),
  'dated and gzipped': renamedTo((path, turn) => `${path}-2026013${turn}`),
  'dated before the extension': renamedTo((path, turn) =>
    path.replace(/\.log$/, `-2026-02-0${turn}$&`),
  ),
};

for (const [way, turn] of Object.entries(ROTATIONS)) {
  testBothWays(`files that are ${way} are read in order`, async (t, isRunning) => {
    const path = saved('app.log', 'long ago\n');
    utimesSync(path, 1, 1);
    turn(path, 0);
    appendFileSync(path, 'read\n');
    const many = range(20_000).map((n) => `line ${n}`);
    const run = await changed(t, path, 1, isRunning, () => {
      for (const [index, lines] of [many, ['two'], ['three']].entries()) {
        appendFileSync(path, linesOf(lines));
        turn(path, index + 1);
      }
    });
    await run.upTo('three');
    appendFileSync(path, 'four\n');
    t.equal((await run.upTo('four')).join(), [...many, 'two', 'three', 'four'].join());
    t.strictSame(run.warnings, []);
  });
}

t.test('counts that rise with time are read in that order', async (t) => {
  const path = saved('app.log', 'read\n');
  const run = await changed(t, path, 1, false, () => {
    const nowS = Date.now() / 1000;
    for (const [count, text] of ['long ago\n', 'read\none\n', 'two\n'].entries()) {
      writeFileSync(`${path}.${count + 1}`, text);
      utimesSync(`${path}.${count + 1}`, 1, nowS + 60 * count - 30);
    }
    writeFileSync(path, 'three\n');
  });
  t.strictSame(await run.upTo('three'), ['one', 'two', 'three']);
});

t.test('a source that is stopped inside a gzipped file goes on there', async (t) => {
  const path = saved('app.log', 'read\n');
  const first = await changed(t, path, 1, false, () => {
    appendFileSync(path, 'one\n');
    rotate(path);
  });
  await first.upTo('one');
  const position = await first.stop();
  appendFileSync(path, 'two\n');
  rotate(path);
  appendFileSync(path, 'three\n');
  t.strictSame(await follow(t, path, { position }).upTo('three'), ['two', 'three']);
});

t.test("neither a backup nor another program's file is taken for a rotation", async (t) => {
  const path = saved('app.log', 'read\n');
  const run = await changed(t, path, 1, false, () => {
    appendFileSync(path, 'one\n');
    copyFileSync(path, `${path}.20260131`);
    writeFileSync(path.replace(/\.log$/, '-2.log'), 'foreign\n');
    appendFileSync(path, 'two\n');
  });
  await run.upTo('two');
  appendFileSync(path, 'three\n');
  t.strictSame(await run.upTo('three'), ['one', 'two', 'three']);
});

/** A source is stopped after its first line. Three files are rotated, and then one is harmed. */
function afterThreeTurns(t, harm) {
  const path = saved('app.log', 'read\n');
  utimesSync(path, 1, 1);
  return changed(t, path, 1, false, () => {
    for (const line of ['one', 'two', 'three']) {
      appendFileSync(path, `${line}\n`);
      rotate(path);
    }
    appendFileSync(path, 'four\n');
    harm(path);
  });
}

t.test('what is gone is reported and set aside as a note, and the rest is read', async (t) => {
  for (const [harm, fault, expected] of [
    [(path) => rmSync(`${path}.3.gz`), /read up to byte 5 is gone/, [null, 'two']],
    [(path) => rmSync(`${path}.2.gz`), /1 rotated file is gone after app.log.3.gz/, ['one', null]],
    [(path) => truncateSync(`${path}.2.gz`, 8), /app.log.2.gz is lost.*gzip/, ['one', null]],
  ]) {
    const run = await afterThreeTurns(t, harm);
    const values = await run.upTo('four');
    t.strictSame(
      values.map((value) => (value.fault ? null : value)),
      [...expected, 'three', 'four'],
    );
    t.match([run.warnings[0], values[expected.indexOf(null)].fault], [fault, fault]);
  }
});

t.test(
  'a file that was replaced or deleted while the source was stopped is reported',
  async (t) => {
    for (const [change, warning] of [
      [(path) => writeFileSync(path, 'other\n'), /changed or replaced.* after byte 5 is gone/],
      [rmSync, /is gone, and with it anything after byte 5/],
    ]) {
      const path = saved('app.log', 'read\n');
      const run = await changed(t, path, 1, false, () => change(path));
      t.match(await eventually(() => run.warnings[0]), warning);
    }
  },
);

t.test('a rotated file that cannot be inflated stops the source', async (t) => {
  for (const count of [2, 3]) {
    const run = await afterThreeTurns(t, (path) =>
      renameSync(`${path}.${count}.gz`, `${path}.${count}.xz`),
    );
    await t.rejects(run.upTo('four'), new RegExp(`app.log.${count}.xz has rows to read`));
  }
});

t.test('a path that is itself gzipped is inflated', async (t) => {
  const path = saved('a.csv.gz', gzipSync('n,who\n1,Ann\n'));
  t.strictSame(await follow(t, path).until(1), [{ n: '1', who: 'Ann' }]);
});

/** Writes as `program > file` does: at its own offset, whatever has become of the file. */
function writerOf(t, path) {
  const descriptor = openSync(path, 'w');
  t.teardown(() => closeSync(descriptor));
  return (text) => writeSync(descriptor, text);
}

for (const plain of [0, 9]) {
  const name = `a hole gives no NULs and splits no line, with ${plain ? 'plain' : 'gzipped'} copies`;
  testBothWays(name, async (t, isRunning) => {
    const path = saved('app.log', '');
    const write = writerOf(t, path);
    const long = 'x'.repeat(3_000_000);
    write(`${long}\nread\n`);
    const cut = () => rotate(path, { isCopied: true, plain });
    const config = { settleMs: 60_000 };
    const change = () => {
      for (const text of ['one\ntw', 'o\nth', '', 'r']) {
        write(text);
        cut();
      }
      write('ee\n');
    };
    const run = await changed(t, path, 2, isRunning, change, config);
    t.strictSame(await run.upTo('three'), ['one', 'two', 'three']);
    const next = follow(t, path, { ...config, position: await run.stop() });
    write('four\n');
    t.strictSame(await next.upTo('four'), ['four']);
    t.strictSame([...run.warnings, ...next.warnings], []);
  });
}

t.test('lines that were read between the copy and the cut do not come twice', async (t) => {
  const path = saved('app.log', '');
  const write = writerOf(t, path);
  write('one\n');
  copyFileSync(path, `${path}.1`);
  write('two\n');
  const run = await changed(t, path, 2, true, () => {
    truncateSync(path);
    compress(`${path}.1`, false);
    write('three\n');
  });
  t.strictSame([await run.upTo('three'), run.warnings], [['three'], []]);
});

testBothWays('lines that were cut off unread are reported', async (t, isRunning) => {
  const path = saved('app.log', '');
  const write = writerOf(t, path);
  write('one\n');
  const run = await changed(t, path, 1, isRunning, () => {
    copyFileSync(path, `${path}.1`);
    write('lost\n');
    truncateSync(path);
    write('three\n');
  });
  t.match(await run.upTo('three'), [{ fault: /bytes 4 to 9 .* are in no copy/ }, 'three']);
});

t.test('a hole of a terabyte is not read', { skip: process.platform !== 'linux' }, async (t) => {
  const path = saved('a.jsonl', '');
  truncateSync(path, 2 ** 40 + 5);
  appendFileSync(path, '{"n":1}\n');
  const run = await changed(t, path, 1, false, () => appendFileSync(path, '{"n":2}\n'));
  t.strictSame(await run.until(1), [{ n: 2 }]);
});

t.test('NULs between lines, as a power cut leaves them, are left out', async (t) => {
  const path = saved('a.jsonl', `1\n${'\0'.repeat(100_000)}2\n\0\0`);
  const run = await changed(t, path, 2, true, () => appendFileSync(path, '3\n'));
  t.strictSame(await run.until(1), [3]);
});

testBothWays('a CSV file that was cut keeps its columns', async (t, isRunning) => {
  for (const isAppended of [true, false]) {
    const path = saved('a.csv', '');
    const write = isAppended ? (text) => appendFileSync(path, text) : writerOf(t, path);
    write('n;who\n1;Ann\n');
    const run = await changed(t, path, 1, isRunning, () => {
      rotate(path, { isCopied: true });
      write('2;Bob\n');
    });
    await run.until(1);
    const next = follow(t, path, { position: await run.stop() });
    write('3;Cy\n');
    t.strictSame(
      [...run.values, ...(await next.until(1))],
      [
        { n: '2', who: 'Bob' },
        { n: '3', who: 'Cy' },
      ],
    );
  }
});

t.test('a row of words after a cut is not taken for a new header', async (t) => {
  const path = saved('a.csv', 'Wer,Wo\nAnn,Oslo\n');
  const cut = () => {
    rotate(path, { isCopied: true });
    appendFileSync(path, 'Bob,Rome\n');
  };
  const run = await changed(t, path, 1, true, cut, { header: true });
  await t.rejects(run.until(1), /config\.columns.* which were Wer, Wo/);
  const next = follow(t, path, { position: run.position, columns: 'Wer,Wo' });
  t.strictSame(await next.until(1), [{ Wer: 'Bob', Wo: 'Rome' }]);
});

t.test("nor is a row that has a column's name in it", async (t) => {
  const path = saved('a.csv', 'user,logins\nann,1\n');
  const cut = () => {
    rotate(path, { isCopied: true });
    appendFileSync(path, 'user,2\n');
  };
  const run = await changed(t, path, 1, true, cut, { key: 'user' });
  t.strictSame(await run.until(1), [{ user: 'user', logins: '2' }]);
});

t.test('a row of words after a cut is data if the header had usual names', async (t) => {
  const path = saved('a.csv', 'name,city\nAnn,Oslo\n');
  const run = await changed(t, path, 1, true, () => {
    rotate(path, { isCopied: true });
    appendFileSync(path, 'Bob,Rome\n');
  });
  t.strictSame(await run.until(1), [{ name: 'Bob', city: 'Rome' }]);
});

t.test('a new file that starts as the old one did does not hide its gzipped copy', async (t) => {
  const path = saved('a.csv', 'id,name\n');
  const first = follow(t, path);
  await eventually(() => first.position?.includes('"offset":8'));
  const position = await first.stop();
  writeFileSync(path.replace(/csv$/, '1.csv.gz'), gzipSync('id,name\n1,Ann\n'));
  SAVES['by a rename'](path, 'id,name\n2,Bob\n');
  t.strictSame(await follow(t, path, { position }).until(2), [
    { id: '1', name: 'Ann' },
    { id: '2', name: 'Bob' },
  ]);
});

t.test('positions that version 0.1 stored go on working', async (t) => {
  for (const [name, read, position, added, value] of [
    [
      'a.log',
      'one\ntwo\n',
      '{"file":0,"inode":"10166898","modifiedMs":1798889119245,"offset":8,"mark":"c3f9c8c283a2b1f2"}',
      'three\n',
      'three',
    ],
    [
      'a.log',
      `${'\0'.repeat(3000)}one\n`,
      '{"file":0,"inode":"10166932","modifiedMs":1798889119653,"offset":3004,"mark":"fd8b668e40258535"}',
      'two\n',
      'two',
    ],
    [
      'a.csv',
      'who,where\nann,oslo\n',
      '{"file":0,"inode":"10166914","modifiedMs":1798889119449,"offset":19,"mark":"54fe6f812c5831b4"}',
      'bob,rome\n',
      { who: 'bob', where: 'rome' },
    ],
  ]) {
    for (const isRotated of [false, true]) {
      const path = saved(name, read + added);
      if (isRotated) rotate(path);
      const run = follow(t, path, { position });
      t.strictSame(await run.until(1), [value]);
      t.equal(run.records[0].id, `0:${read.length}`);
    }
  }
});

t.test('a file that is compressed while the folder is being listed is not missed', async (t) => {
  const path = saved('app.log', 'read\n');
  const { readdir } = promises;
  t.teardown(() => {
    promises.readdir = readdir;
    syncBuiltinESMExports();
  });
  const run = await changed(t, path, 1, false, () => {
    renameSync(path, `${path}-20260130`);
    writeFileSync(`${path}-20260131`, 'one\n');
    writeFileSync(path, 'two\n');
    // The first listing finds the file that was being read, and the next ones what follows it.
    let listings = 0;
    promises.readdir = async (folder, options) => {
      const found = await readdir(folder, options);
      if (folder === dirname(path) && ++listings === 3) compress(`${path}-20260131`);
      return found;
    };
    syncBuiltinESMExports();
  });
  t.strictSame(await run.upTo('two'), ['one', 'two']);
  t.ok(existsSync(`${path}-20260131.gz`));
});
