import t from 'tap';
import { startMariaDb } from '../../scripts/servers/mariadb.js';
import { startPostgres } from '../../scripts/servers/postgres.js';
import { jdbc } from '../../dist/src/connectors/plugins/jdbc/index.js';
import { openTableSink } from '../../dist/src/connectors/plugins/jdbc/sink.js';
import { pollTable } from '../../dist/src/connectors/plugins/jdbc/source.js';
import { SinkEntry } from '../../dist/src/connectors/sdk/entry.js';
import { connectorContract } from '../contracts/connector.js';
import { certificate } from '../support/certificates.js';
import { scratchFolder } from '../support/folders.js';
import { dataTextOf, requireSqlServers, startScene } from './databases.js';
import { startRelay } from './relay.js';

const programs = requireSqlServers(t);
const tls = certificate('database');
const [postgres, mariadb] = await Promise.all([
  startPostgres(programs.initdb, scratchFolder(), { tls: tls.pem }),
  startMariaDb(programs, scratchFolder(), [
    `--ssl-cert=${tls.certFile}`,
    `--ssl-key=${tls.keyFile}`,
  ]),
]);
t.teardown(() => Promise.all([postgres.stop(), mariadb.stop()]));
await mariadb.query(`SET sql_mode = 'ANSI_QUOTES'`);

const DIALECTS = [
  {
    name: 'PostgreSQL',
    server: postgres,
    slots: '$1, $2',
    types: { local: 'timestamp', instant: 'timestamptz', bytes: 'bytea' },
    bytes: `'\\x00ff27'`,
    instantText: '2024-03-30T23:45:00.000001+00:00',
    own: {
      columns: 'flag boolean, list bigint[], doc json, odd float8',
      values: `true, '{1,9007199254740993}', '{"a":[0.10,"b"]}', 'NaN'`,
      text: '"flag":true,"list":[1,9007199254740993],"doc":{"a":[0.10,"b"]},"odd":"NaN"',
    },
  },
  {
    name: 'MariaDB',
    server: mariadb,
    slots: '?, ?',
    types: { local: 'datetime(6)', instant: 'timestamp(6) NULL', bytes: 'blob' },
    bytes: `x'00ff27'`,
    instantText: '2024-03-30T23:45:00.000001Z',
    own: {
      columns: 'huge bigint unsigned, bits bit(12), tenth float, span time(3), day date',
      values: `18446744073709551615, 2049, 0.1, '-25:00:01.5', '2024-02-29'`,
      text: '"huge":18446744073709551615,"bits":2049,"tenth":0.1,"span":"-25:00:01.500","day":"2024-02-29"',
    },
  },
];

t.test('a URL may be a JDBC one, and has no parameters for the driver', (t) => {
  const problemOf = (url) =>
    jdbc.sink.config.safeParse({ url, table: 'a' }).error?.issues[0].message;
  t.equal(problemOf('jdbc:postgresql://db/shop'), undefined);
  t.equal(problemOf('jdbc:mysql://me:secret@db:3307/shop'), undefined);
  t.match(problemOf('jdbc:oracle://db/shop'), 'must be a URL that starts with');
  t.match(problemOf('mysql://db'), 'must name a host and a database');
  t.match(problemOf('postgres://db/shop?sslrootcert=ca.pem'), 'must have no parameters');
  t.end();
});

for (const dialect of DIALECTS) {
  const { name, server, slots } = dialect;
  const throughRelay = async (t, table) => {
    await server.query(`CREATE TABLE ${table} (n int PRIMARY KEY, text text NOT NULL)`);
    const { port, outage } = await startRelay(t, server.port);
    return { config: { url: `jdbc:${server.urlAt(port)}`, ...server.login, table }, outage };
  };
  connectorContract(t, {
    className: 'jdbc',
    name: `jdbc on ${name}`,
    async source(t) {
      const { config, outage } = await throughRelay(t, 'items_in');
      return {
        config: { ...config, column: 'n', pollMs: 20, pageRows: 7 },
        outage,
        secret: { setting: 'password' },
        async put(items) {
          for (const { n, text } of items)
            await server.query(`INSERT INTO items_in VALUES (${slots})`, [n, text]);
        },
      };
    },
    sink: async (t) => ({
      ...(await throughRelay(t, 'items_out')),
      secret: { setting: 'password' },
      read: () => server.query('SELECT n, text FROM items_out'),
      refused: { data: { n: 'no number', text: '' } },
    }),
  });
  t.test(`jdbc on ${name}`, (t) => particulars(t, dialect));
}

t.test('MariaDB pages through keys that do not sort as their text does', async (t) => {
  await mariadb.query(`CREATE TABLE odd (at int, size enum('s','m','l'), hash binary(1),
      part decimal(25,20), PRIMARY KEY (size, hash, part));
    INSERT INTO odd SELECT 1, size, hash, part
      FROM (SELECT 's' size UNION SELECT 'm' UNION SELECT 'l') a,
        (SELECT x'80' hash UNION SELECT x'ff') b,
        (SELECT 1.00000000000000000001 part UNION SELECT 1.00000000000000000002) c;
    INSERT INTO odd VALUES (2, 's', x'00', 0)`);
  const config = { url: mariadb.urlAt(), ...mariadb.login, table: 'odd', column: 'at' };
  const context = { signal: new AbortController().signal, log: { warn() {} } };
  const ids = [];
  for await (const { records } of pollTable({ ...config, pollMs: 1, pageRows: 1 }, context)) {
    if (records[0]?.data.at === 2 || ids.length > 12) break;
    ids.push(...records.map(({ id }) => id));
  }
  t.strictSame([ids.length, new Set(ids).size], [12, 12]);
});

/** Creates a table, and resolves to a function that writes one event to it. */
async function sinkOf(t, server, table, definition) {
  await server.query(`CREATE TABLE ${table} ${definition}`);
  const config = { url: server.urlAt(), ...server.login, table };
  const sink = await openTableSink(config, { signal: new AbortController().signal });
  t.teardown(() => sink.close());
  return (data, type = 'test') => {
    const raw = JSON.stringify({ specversion: '1.0', id: '1', source: 'test', type, data });
    return sink.writeBatch([new SinkEntry({ raw })]);
  };
}

t.test('the sink writes an identity that is not the key, once', async (t) => {
  const columns = '(code text PRIMARY KEY, n int GENERATED ALWAYS AS IDENTITY, count int)';
  const write = await sinkOf(t, postgres, 'numbered', columns);
  await write({ code: 'a', n: 7, count: 1 });
  await write({ code: 'a', n: 8, count: 2 });
  t.strictSame(await postgres.query('SELECT * FROM numbered'), [{ code: 'a', n: 7, count: 2 }]);
});

t.test('the sink drops no zone, however it is spelled', async (t) => {
  const times = ['2024-01-01T01:00+02:00', '2024-01-01 01:00:00+02', '2024-01-01T01:00:00+0200'];
  const [toPostgres, toMariaDb] = [
    await sinkOf(t, postgres, 'zoned', '(at timestamp(0) PRIMARY KEY)'),
    await sinkOf(t, mariadb, 'zoned', '(at datetime PRIMARY KEY)'),
  ];
  const read = () => postgres.query('SELECT at::text FROM zoned');
  for (const at of times) {
    await toPostgres({ at });
    t.strictSame(await read(), [{ at: '2023-12-31 23:00:00' }], at);
    await toPostgres({ before: { at } }, 'canal.delete');
    t.strictSame(await read(), []);
    await t.rejects(toMariaDb({ at }), { name: 'Refused' });
  }
});

t.test('the sink refuses values whose errors are not in the class of bad data', async (t) => {
  const refused = { name: 'Refused' };
  const search = await sinkOf(t, postgres, 'search', '(id int PRIMARY KEY, words tsvector)');
  await t.rejects(search({ id: 1, words: "'open" }), refused, 'malformed');
  await postgres.query(`
    CREATE FUNCTION broken() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN EXECUTE ''SELEC''; END';
    CREATE TRIGGER broken BEFORE INSERT ON search FOR EACH ROW EXECUTE FUNCTION broken()`);
  await t.rejects(search({ id: 1 }), { code: '42601' }, 'a broken trigger is an outage');

  const latin = await sinkOf(t, mariadb, 'latin', '(id varchar(9) CHARSET latin1 PRIMARY KEY)');
  await t.rejects(latin({ before: { id: '😀' } }, 'canal.delete'), refused, 'not in the charset');

  const names = [...'abcdefghijkl'];
  const columns = `(id int PRIMARY KEY, ${names.map((name) => `${name} text`).join()})`;
  await mariadb.query('SET innodb_strict_mode = OFF');
  const wide = await sinkOf(t, mariadb, 'wide', `${columns} ROW_FORMAT=COMPACT`);
  const long = Object.fromEntries(names.map((name) => [name, 'x'.repeat(1000)]));
  await t.rejects(wide({ id: 1, ...long }), refused, 'too long as a whole');
});

t.test('the sink deletes no other row for a key that is no number', async (t) => {
  const write = await sinkOf(t, mariadb, 'zero', '(id int PRIMARY KEY)');
  for (const id of [0, 1, 2]) await write({ id });
  for (const id of ['abc', '1x', '', {}])
    await t.rejects(write({ before: { id } }, 'canal.delete'), { name: 'Refused' });
  t.strictSame(await mariadb.query('SELECT id FROM zero'), [{ id: 0 }, { id: 1 }, { id: 2 }]);
});

async function particulars(t, { server, types, bytes, instantText, own }) {
  const { query } = server;
  const exact = `id bigint PRIMARY KEY, price decimal(30,10), "lo""c\`al ?" ${types.local},
    instant ${types.instant}, bytes ${types.bytes}, nothing int, ${own.columns}`;
  await query(`
    CREATE TABLE exact (${exact});
    CREATE TABLE "co""p\`y; --" (${exact});
    CREATE TABLE ties (at ${types.local} NOT NULL, shelf varchar(9), id bigint, PRIMARY KEY (shelf, id));
    CREATE TABLE stock (id bigint PRIMARY KEY, code varchar(5) UNIQUE, count int, at ${types.local},
      twice int GENERATED ALWAYS AS (count * 2) STORED);
    CREATE TABLE lenient (id int PRIMARY KEY);
    CREATE TABLE keyless (id int)`);

  const connector = (mode, table, config, rest) => ({
    ...{ className: 'jdbc', mode, ...rest },
    config: { url: server.urlAt(), ...server.login, table, ...config },
  });
  const scene = await startScene(t, {
    exact: connector('source', 'exact', { column: 'id', pollMs: 20, tlsCa: tls.certFile }),
    copy: connector('sink', 'co"p`y; --', {}, { topic: 'exact' }),
    ties: connector('source', 'ties', { column: 'at', pollMs: 20, pageRows: 2 }),
    stock: connector('sink', 'stock'),
    lenient: connector('sink', 'lenient', { unknownFields: 'ignore' }),
    keyless: connector('sink', 'keyless'),
    misspelt: connector('source', 'exact', { column: 'di' }),
    untrusted: connector('source', 'exact', { column: 'id', tls: true }),
  });
  await scene.running('exact', 'copy', 'ties', 'stock', 'lenient');

  await t.test('a wrong setting is named', async (t) => {
    t.ok(await scene.errorOf('keyless', /config\.table.*no primary key/));
    t.ok(await scene.errorOf('misspelt', /config\.column.*no column "di"/));
    t.ok(await scene.errorOf('untrusted', /self.signed certificate/));
  });

  await t.test('values are exact in the event, and in a copy with awkward names', async (t) => {
    const events = await scene.rig.observe('exact');
    await query(`INSERT INTO exact VALUES (9223372036854775807, 12345678901234567890.0123456789,
      '2024-03-10 02:30:00.123456', '2024-03-30 23:45:00.000001', ${bytes}, NULL, ${own.values})`);
    const copied = () => query('SELECT * FROM "co""p`y; --"');
    await scene.until(async () => events.length > 0 && (await copied()).length > 0);
    t.equal(
      dataTextOf(events[0]),
      '{"id":9223372036854775807,"price":12345678901234567890.0123456789,' +
        `"lo\\"c\`al ?":"2024-03-10T02:30:00.123456","instant":"${instantText}",` +
        `"bytes":"AP8n","nothing":null,${own.text}}`,
    );
    t.match(events[0], { type: 'jdbc.row', subject: 'exact', partitionkey: '9223372036854775807' });
    t.strictSame(await copied(), await query('SELECT * FROM exact'));
    const same = `SELECT id FROM exact JOIN "co""p\`y; --" USING (id, instant, "lo""c\`al ?")`;
    t.equal((await query(same)).length, 1, 'to the microsecond');
  });

  await t.test(
    'a page may end within ties, a microsecond or 1 in 2^62 from the next row',
    async (t) => {
      const events = await scene.rig.observe('ties');
      const rows = [1, 2].flatMap((micros) =>
        ['a', 'b', 'c']
          .map((shelf) => [micros, shelf + micros])
          .flatMap(([micros, shelf]) =>
            [1n, 2n, 3n].map((n) => [`2024-01-01 00:00:00.00000${micros}`, shelf, 2n ** 62n + n]),
          ),
      );
      const values = rows.map(([at, shelf, id]) => `('${at}', '${shelf}', ${id})`);
      await query(`INSERT INTO ties VALUES ${values.toReversed().join()}`);
      await query(`INSERT INTO ties VALUES ('2025-01-01 00:00:00.654321', 'last', 0)`);
      await scene.until(() => events.length > rows.length);
      t.strictSame(events.map(({ id }) => JSON.parse(id)).sort(), [
        ...rows.map((row) => row.map(String)),
        ['2025-01-01 00:00:00.654321', 'last', '0'],
      ]);
      await query(`UPDATE ties SET at = '2025-01-01 00:00:00.654322' WHERE shelf = 'last'`);
      await scene.until(() => events.length > rows.length + 1);
      t.match(events.at(-1).data, { shelf: 'last', at: '2025-01-01T00:00:00.654322' }, 'an update');
    },
  );

  await t.test(
    'a batch is applied in order, and each event that is at fault is refused',
    async (t) => {
      await scene.publish('stock', [
        '{"id":1,"code":"a","count":1}',
        '{"id":2,"code":"b","count":1}',
        '{"id":1,"code":"a","count":2}',
        '{"id":"1","code":"a","count":3}',
        '{"id":3,"code":"a","count":9}',
        '{"id":4,"code":"too long"}',
        '{"id":5,"count\\" = 0; --":1}',
        '{"count":1}',
        '[6]',
        '{"id":2,"at":"2024-01-01T01:00:00.000001+02:00","twice":0}',
      ]);
      const refused = await scene.deadLetters('stock', 5);
      const stock = () =>
        query(`SELECT code, count, twice, CAST(at AS char(26)) AS at FROM stock ORDER BY id`);
      await scene.until(async () => (await stock())[1]?.at);
      t.strictSame(await stock(), [
        { code: 'a', count: 3, twice: 6, at: null },
        { code: 'b', count: 1, twice: 2, at: '2023-12-31 23:00:00.000001' },
      ]);
      const reasons = Object.fromEntries(
        refused.map((each) => [each.event.id, JSON.stringify(each)]),
      );
      t.strictSame(Object.keys(reasons), ['4', '5', '6', '7', '8']);
      t.match(reasons, {
        4: /unique/,
        5: /too long/,
        6: /no column/,
        7: /primary key/,
        8: /JSON object/,
      });
    },
  );

  await t.test(
    'a table that is away is an outage, and a column may be added or ignored',
    async (t) => {
      await query('ALTER TABLE lenient RENAME TO away');
      await scene.publish('lenient', ['{"id":1,"added":2,"unknown":3}']);
      await scene.errorOf('lenient', /config\.table/);
      await query('ALTER TABLE away ADD added int; ALTER TABLE away RENAME TO lenient');
      const row = await scene.until(async () => (await query('SELECT * FROM lenient'))[0]);
      t.strictSame(row, { id: 1, added: 2 });
    },
  );
}
