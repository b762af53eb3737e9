import t from 'tap';
import { readBinlog } from '../../dist/src/connectors/plugins/canal/source.js';
import { range } from '../../dist/src/lib/collections.js';
import { BINLOG_FLAGS, startMariaDb } from '../../scripts/servers/mariadb.js';
import { startPostgres } from '../../scripts/servers/postgres.js';
import { connectorContract } from '../contracts/connector.js';
import { scratchFolder } from '../support/folders.js';
import { eventually } from '../support/wait.js';
import { dataTextOf, requireSqlServers, startScene } from './databases.js';
import { startRelay } from './relay.js';

const programs = requireSqlServers(t);
const [postgres, mariadb] = await Promise.all([
  startPostgres(programs.initdb, scratchFolder()),
  startMariaDb(programs, scratchFolder(), BINLOG_FLAGS),
]);
t.teardown(() => Promise.all([postgres.stop(), mariadb.stop()]));
const { query } = mariadb;
const login = { url: mariadb.urlAt(), ...mariadb.login };

let readers = 0;

/** The source alone, which reads only when it is asked to. */
function openReader(t, config, position) {
  const context = { id: `reader-${readers++}`, signal: new AbortController().signal, position };
  const batches = readBinlog({ ...login, ...config }, context);
  t.teardown(() => batches.return());
  const reader = {
    position,
    async next() {
      const { value } = await batches.next();
      reader.position = value.position;
      return value.records;
    },
    async read(count) {
      const records = [];
      while (records.length < count) records.push(...(await reader.next()));
      return records;
    },
    close: () => batches.return(),
  };
  return reader;
}

async function startReader(t, table, columns = 'id int PRIMARY KEY', options = '') {
  await query(`CREATE TABLE ${table} (${columns}) ${options}`);
  const reader = openReader(t, { tables: [table] });
  await reader.next();
  return reader;
}

connectorContract(t, {
  className: 'canal',
  async source(t) {
    await query('CREATE TABLE items (n int PRIMARY KEY, text text)');
    const { port, outage } = await startRelay(t, mariadb.port);
    return {
      config: { ...login, url: mariadb.urlAt(port), tables: 'items' },
      outage,
      secret: { setting: 'password' },
      put: (items) =>
        query('INSERT INTO items VALUES ?; FLUSH BINARY LOGS', [
          items.map(({ n, text }) => [n, text]),
        ]),
      itemOf: ({ data }) => data.after,
    };
  },
});

t.test('a table is mirrored through the mesh, to PostgreSQL and to MariaDB', async (t) => {
  const columns = `id bigint unsigned PRIMARY KEY, code varchar(9) UNIQUE, price decimal(30,10),
    local datetime(6), instant timestamp(6) NULL, bytes blob, flag boolean`;
  await query(`CREATE TABLE orders (${columns}); CREATE TABLE copy (${columns});
    CREATE TABLE others (id int PRIMARY KEY)`);
  await postgres.query(`CREATE TABLE orders (id numeric(20) PRIMARY KEY, code text UNIQUE,
    price numeric(30,10), local timestamp, instant timestamptz, bytes bytea, flag boolean)`);
  const sink = (className, config) => ({ className, mode: 'sink', topic: 'orders', config });
  const scene = await startScene(t, {
    orders: { className: 'canal', mode: 'source', config: { ...login, tables: ['orders'] } },
    postgres: sink('jdbc', { url: postgres.urlAt(), ...postgres.login, table: 'orders' }),
    mariadb: sink('canal', { ...login, table: 'copy' }),
  });
  await scene.running('orders', 'postgres', 'mariadb');
  const events = await scene.rig.observe('orders');

  await query(`
    INSERT INTO orders VALUES (18446744073709551615, 'é🎉', -12345678901234567890.0123456789,
      '2024-03-10 02:30:00.123456', '2024-03-30 23:45:00.000001', x'00ff27', true);
    BEGIN;
    INSERT INTO others VALUES (1);
    INSERT INTO orders (id, code) VALUES (1, 'a'), (2, 'b'), (18446744073709551614, 'c');
    UPDATE orders SET id = 3 WHERE id = 1;
    UPDATE orders SET id = 1, code = 'moved' WHERE id = 2;
    DELETE FROM orders WHERE code = 'c';
    COMMIT;
    BEGIN; DELETE FROM orders; ROLLBACK;
    UPDATE orders SET code = 'b', price = 0.5 WHERE id = 3`);
  const isDone = async (server, table) =>
    (await server.query(`SELECT id FROM ${table} WHERE price = 0.5`)).length > 0;
  await scene.until(async () => (await isDone(postgres, 'orders')) && isDone(mariadb, 'copy'));
  await scene.until(() => events.length >= 8);

  t.strictSame(
    (await postgres.query('SELECT orders::text AS row FROM orders ORDER BY id')).map(
      ({ row }) => row,
    ),
    [
      '(1,moved,,,,,)',
      '(3,b,0.5000000000,,,,)',
      '(18446744073709551615,é🎉,-12345678901234567890.0123456789,"2024-03-10 02:30:00.123456",' +
        '"2024-03-30 23:45:00.000001+00","\\\\x00ff27",t)',
    ],
  );
  const rowsOf = (table) => query(`SELECT * FROM ${table} ORDER BY id`);
  t.strictSame(await rowsOf('copy'), await rowsOf('orders'));
  t.strictSame(
    events.map(({ type }) => type.replace('canal.', '')),
    ['insert', 'insert', 'insert', 'insert', 'update', 'update', 'delete', 'update'],
  );
  t.equal(
    dataTextOf(events[0]),
    '{"database":"shop","table":"orders","after":{"id":18446744073709551615,"code":"é🎉",' +
      '"price":-12345678901234567890.0123456789,"local":"2024-03-10T02:30:00.123456",' +
      '"instant":"2024-03-30T23:45:00.000001Z","bytes":"AP8n","flag":1}}',
  );
});

t.test('rarer values are those that a query gives', async (t) => {
  const cases = [
    ['bigint', '-9223372036854775808', -(2n ** 63n)],
    ['year', '0', 0],
    ['int unsigned', '4294967295', 4294967295],
    ['mediumint', '-2', -2],
    ['float', '0.1', 0.1],
    ['bit(64)', `x'ffffffffffffffff'`, 2n ** 64n - 1n],
    ['time', `'-01:00:00'`, '-01:00:00'],
    ['time(2)', `'-00:02:00'`, '-00:02:00.00'],
    ['time(6)', `'-838:59:58.000001'`, '-838:59:58.000001'],
    ['datetime', `'0000-00-00'`, '0000-00-00T00:00:00'],
    [`enum('a,b','c')`, `'a,b'`, 'a,b'],
    [`enum('a')`, `'neither'`, ''],
    [`set('x','y','z')`, `'x,z'`, 'x,z'],
    ['binary(3)', `x'01'`, 'AQAA'],
    ['varchar(5) CHARACTER SET latin1', `'€é'`, '€é'],
    ['text', `'日本'`, '日本'],
    ['blob', `x'ff'`, '/w=='],
    ['point', 'POINT(1, 2)', { x: 1, y: 2 }],
  ];
  const reader = await startReader(t, 'rare', cases.map(([type], at) => `c${at} ${type}`).join());
  await query(`INSERT INTO rare VALUES (${cases.map(([, literal]) => literal).join()})`);
  const [{ data }] = await reader.read(1);
  t.strictSame(
    Object.values(data.after),
    cases.map(([, , value]) => value),
  );
});

t.test('a large transaction is read as it is taken, and resumed within', async (t) => {
  const ROWS = 20_000;
  const reader = await startReader(t, 'large', 'id int PRIMARY KEY, filler text');
  const start = reader.position;
  await query(`INSERT INTO large SELECT seq, REPEAT('x', 1000) FROM seq_1_to_${ROWS}`);
  const first = await reader.read(1);
  // Far more than the sockets hold, so the server is left waiting.
  await eventually(async () =>
    (await query('SHOW PROCESSLIST')).some(({ State }) => State === 'Writing to net'),
  );
  const again = await openReader(t, { tables: ['large'] }, start).read(ROWS);
  const second = await reader.next();
  t.ok(second.length < 1100, `${second.length} records were held meanwhile`);
  await reader.close();
  await eventually(async () =>
    (await query('SHOW PROCESSLIST')).every(({ State }) => State !== 'Writing to net'),
  );

  const taken = [...first, ...second];
  const rest = await openReader(t, { tables: ['large'] }, reader.position).read(
    ROWS - taken.length,
  );
  const summaryOf = (records) =>
    records.map(({ id, time, data }) => [id, time, data.after.id]).join();
  t.ok(summaryOf([...taken, ...rest]) === summaryOf(again), 'the records are the same each time');
  t.equal(new Set(again.map(({ id }) => id)).size, ROWS);
});

t.test('old rows keep their columns, past an ALTER, a rotation and a crash', async (t) => {
  const reader = await startReader(t, 'altered', 'id int PRIMARY KEY, a int', 'ENGINE = MyISAM');
  await reader.close();
  await query(`INSERT INTO altered VALUES (1, 2); ALTER TABLE altered CHANGE a b int FIRST;
    FLUSH BINARY LOGS; INSERT INTO altered VALUES (4, 3); FLUSH TABLES`);
  await mariadb.restart(BINLOG_FLAGS);
  await query('INSERT INTO altered VALUES (6, 5)');
  const records = await openReader(t, { tables: ['altered'] }, reader.position).read(3);
  t.strictSame(
    records.map(({ data }) => data.after),
    [
      { id: 1, a: 2 },
      { b: 4, id: 3 },
      { b: 6, id: 5 },
    ],
  );
  t.equal(new Set(records.map(({ id }) => id.split(':')[0])).size, 3, 'each is in its own file');
});

t.test('a change that was logged without its rows is a fault', async (t) => {
  const reader = await startReader(t, 'partial', 'id int PRIMARY KEY, a int');
  await query(`CREATE TABLE unwatched (id int); TRUNCATE unwatched;
    SET binlog_format = 'STATEMENT'; INSERT INTO partial VALUES (1, 1); SET binlog_format = 'ROW';
    SET binlog_row_image = 'MINIMAL'; DELETE FROM partial; SET binlog_row_image = 'FULL';
    /* at night */ TRUNCATE partial; INSERT INTO partial VALUES (2, NULL)`);
  t.match(await reader.read(4), [
    { fault: /not its rows/, data: 'INSERT INTO partial VALUES (1, 1)' },
    { fault: /binlog_row_image/ },
    { fault: /not its rows/, data: 'TRUNCATE partial' },
    { fault: undefined, data: { after: { id: 2, a: null } } },
  ]);
});

t.test('so is a statement that takes all of its rows away', async (t) => {
  const reader = await startReader(t, 'moved', 'id int, a int', 'PARTITION BY HASH (id)');
  await query(`ALTER TABLE moved RENAME COLUMN a TO b; ALTER TABLE moved TRUNCATE PARTITION p0;
    ALTER TABLE moved RENAME away; RENAME TABLE away TO moved; DROP TABLE moved`);
  t.match(
    await reader.read(4),
    [/TRUNCATE PARTITION/, /RENAME away/, /^RENAME/, /^DROP/].map((data) => ({
      data,
      fault: /rows/,
    })),
  );
});

t.test("an XA transaction's rows come if and when it commits", async (t) => {
  const reader = await startReader(t, 'xa', 'id int PRIMARY KEY, text mediumtext');
  const prepare = async (xid, ids, length = 1) => {
    const own = await mariadb.connect();
    t.teardown(() => own.end());
    const rows = ids.map((id) => `INSERT INTO xa VALUES (${id}, REPEAT('x', ${length}))`);
    await own.query(`XA START ${xid}; ${rows.join(';')}; XA END ${xid}`);
    return (...steps) => own.query(steps.map((step) => step.replace('?', xid)).join(';'));
  };
  const idsOf = (records) => records.map(({ data }) => data.after.id);
  const [small, large, undone, later, direct] = [
    await prepare(`'Small', 'branch', 7`, [1, 2]),
    await prepare(`'large'`, [3, 4, 5, 6, 7, 8], 900_000),
    await prepare(`'undone'`, [-1]),
    await prepare(`'later'`, [10, 11]),
    await prepare(`'direct'`, [12, 13, 14], 900_000),
  ];
  for (const each of [later, undone, large, small]) await each('XA PREPARE ?');
  await query('INSERT INTO xa (id) VALUES (0); FLUSH BINARY LOGS');
  await undone('XA ROLLBACK ?');
  await small('XA COMMIT ?');
  await large('XA COMMIT ?');
  await query('INSERT INTO xa (id) VALUES (9)');
  const first = await reader.read(4);
  await reader.close();

  await later('XA COMMIT ?');
  await direct('XA COMMIT ? ONE PHASE');
  await query('INSERT INTO xa (id) VALUES (15)');
  const restarted = openReader(t, { tables: ['xa'] }, reader.position);
  const all = [...first, ...(await restarted.read(16 - first.length))];
  t.strictSame(idsOf(all), range(16), 'in the order of the commits, also past a restart');
  t.equal(new Set(all.map(({ id }) => id)).size, 16);
  t.strictSame(JSON.parse(restarted.position).prepared, {});
});

t.test('a row that the driver would garble is a fault', async (t) => {
  const reader = await startReader(t, 'places', 'spot point, name text');
  await query(`INSERT INTO places VALUES (POINT(1, 2), 'here')`);
  t.match(await reader.read(1), [{ fault: /after a spatial column/ }]);
});

t.test('what keeps it from reading is named', async (t) => {
  const failureOf = (config, position) => openReader(t, config, position).read(1);
  await t.rejects(failureOf({ tables: ['itmes'] }), /config\.tables.*"itmes"/);

  await query(
    `CREATE USER plain@'127.0.0.1' IDENTIFIED BY 'plain'; GRANT SELECT ON shop.* TO plain@'127.0.0.1'`,
  );
  const plain = { user: 'plain', password: 'plain' };
  await t.rejects(failureOf(plain), /config\.user.*BINLOG MONITOR/);
  await query(`GRANT BINLOG MONITOR ON *.* TO plain@'127.0.0.1'`);
  await t.rejects(failureOf(plain), /config\.user.*REPLICATION SLAVE/);

  const reader = await startReader(t, 'purged');
  await reader.close();
  const elsewhere = JSON.stringify({ ...JSON.parse(reader.position), server: '2' });
  await t.rejects(failureOf({}, elsewhere), /config\.url.*server_id 2, not 1/);
  await query('FLUSH BINARY LOGS');
  // A log is kept until the server has noted that recovery does not need it.
  await eventually(async () => {
    const logs = await query('SHOW BINARY LOGS');
    await query('PURGE BINARY LOGS TO ?', [logs.at(-1).Log_name]);
    return logs.length === 1;
  });
  await t.rejects(failureOf({}, reader.position), /binlog\.\d+ was purged/);

  await query(`SET GLOBAL binlog_row_metadata = 'MINIMAL'`);
  await t.rejects(failureOf(), /needs binlog_row_metadata='FULL', and has 'MINIMAL'/);
  await query(`SET GLOBAL binlog_format = 'MIXED'`);
  await t.rejects(failureOf(), /needs binlog_format='ROW', and has 'MIXED'/);
  await mariadb.restart([]);
  await t.rejects(failureOf(), /needs log_bin='ON', and has 'OFF'/);
});
