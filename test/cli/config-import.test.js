import t from 'tap';
import { parseProperties } from '../../dist/src/cli/config-import/properties.js';
import { loadSettings } from '../../dist/src/server/load-settings.js';
import { failsWith, run, scratchFile } from './support.js';

const filesOf = (texts) => texts.map((text) => scratchFile('eventmesh.properties', text));
const runImport = (...texts) => run(['config', 'import', ...filesOf(texts)]);

const signature = { coversData: false };
const OPEN = { gate: { signature, open: true, allowedHosts: [] } };

async function imported(...texts) {
  const { stdout } = await run(['config', 'import', '--json', ...filesOf(texts)]);
  const { config, warnings, unmapped } = JSON.parse(stdout);
  return { config, warnings: warnings.join('\n'), keys: unmapped.map(({ key }) => key) };
}

t.test("Java's syntax", async (t) => {
  const cases = [
    ['a=1\rb:2\r\nc 3\n \t\fd \t= \t4 \ne', { a: '1', b: '2', c: '3', d: '4 ', e: '' }],
    ['a==1\nb : :2\nc d=3\n=4', { a: '=1', b: ':2', c: 'd=3', '': '4' }],
    ['# a=1\n  ! b=2\nc=3 # stays', { c: '3 # stays' }],
    ['a=1,\\\r\n    2,\\\n#3\nb\\\n c=4', { a: '1,2,#3', bc: '4' }],
    ['# a comment does not go on \\\na=1\\\n\nb=2\\', { a: '1', b: '2' }],
    ['a=1\\\\\nb=2\\\\\\\n3', { a: '1\\', b: '2\\3' }],
    ['a\\=b\\:c\\ d=\\ \\t\\n\\f\\r\\q\\"', { 'a=b:c d': ' \t\n\f\rq"' }],
    ['\\u0061=\\u00E9\\ud83d\\ude00\\\\u0041\\u00\\\n41\u2028é', { a: 'é😀\\u0041A\u2028é' }],
  ];
  for (const [text, expected] of cases) {
    const pairs = parseProperties(text, 'f').map(({ key, value }) => [key, value]);
    t.strictSame(Object.fromEntries(pairs), expected);
  }
});

t.test('the current keys become a config that is accepted, and means the same', async (t) => {
  const { code, stdout, stderr } = await runImport(String.raw`
eventmesh.http.port = 8080
eventmesh.admin.port: 8081
eventmesh.ws.port 0
eventmesh.grpc.port=10205
eventmesh.admin.token=007
eventmesh.instance.id=10.0.0.7:8080
eventmesh.http.advertisedAddr=mesh.example.com:8080
eventmesh.offset.path=/var/lib/eventmesh/offset/
eventmesh.storage.type=kafka
eventMesh.server.kafka.namesrvAddr=k1:9093;\
    SASL_SSL://k2:9093
kafka.security.protocol=SASL_SSL
sasl.mechanism=SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
    username='mesh' password="a\\" #b: username=é";
ssl.truststore.type=PEM
ssl.truststore.location=/etc/kafka/ca.pem
eventmesh.tls.keystore=mesh.jks
eventmesh.tls.keystore.password=never-shown
eventmesh.tls.needClientAuth=TRUE
eventmesh.a2a.token=never-shown
eventmesh.meta.type=nacos
eventmesh.meta.addr=nacos:8848
two\nlines\:\ 1=x
`);
  t.equal(code, 0);
  const config = scratchFile('mesh.yaml', stdout);
  t.match(await run(['config', 'check', config]), { code: 0, stdout: /settings are valid/ });
  t.hasStrict(await loadSettings({ config }, {}), {
    runtime: {
      ...{ host: '127.0.0.1', port: 8080, adminPort: 8081, wsPort: 0, grpcPort: 10_205 },
      ...{ legacyHttp: false, nodeId: '10.0.0.7-8080' },
      tls: { plaintext: ['grpc'] },
      instanceUrl: 'https://mesh.example.com:8080',
    },
    storage: {
      type: 'kafka',
      data: '/var/lib/eventmesh/actormesh',
      kafka: {
        brokers: ['k1:9093', 'k2:9093'],
        tls: { enabled: true, caFile: '/etc/kafka/ca.pem' },
        sasl: { mechanism: 'SCRAM-SHA-512', username: 'mesh', password: 'a" #b: username=é' },
      },
    },
    security: { gate: { adminToken: '007', signature, open: false } },
  });
  t.strictSame(stdout.match(/(?<=^# {3}).*/gm), [
    ...['eventmesh.tls.keystore', 'eventmesh.tls.keystore.password'],
    ...['eventmesh.tls.needClientAuth', 'eventmesh.a2a.token'],
    ...['eventmesh.meta.type', 'eventmesh.meta.addr', 'two\\u000alines: 1'],
  ]);
  t.notMatch(stdout + stderr, /never-shown/);
  const losses = /TLS was on.*\n.*a certificate.*\n.*a credential.*\n.*cluster.*\n.*loopback/;
  t.match(stdout, losses);
  t.match(stderr, losses);
});

t.test("1.x, with its broker's own file", async (t) => {
  const main = `eventMesh.server.provide.protocols=HTTP, tcp
eventMesh.server.http.port=1
eventMesh.server.http.port=9105
eventMesh.server.grpc.port=9205
eventMesh.server.maxEventSize=1000
eventMesh.server.useTls.enabled=false
eventMesh.storage.plugin.type=rocketmq`;
  const broker = `eventMesh.server.rocketmq.namesrvAddr=n1:9876;n1:9876;n2:9876
eventMesh.server.rocketmq.cluster=Blue
eventMesh.server.rocketmq.accessKey=********`;
  // A byte order mark, and a comment in Latin-1.
  const saved = Buffer.concat([Buffer.from(`\uFEFF${main}\n#`), Buffer.from([0xe9])]);
  const { config, warnings, keys } = await imported(saved, broker);
  t.strictSame(config, {
    runtime: {
      port: 9105,
      adminPort: 10_106,
      tcpPort: 10_000,
      legacyHttp: true,
      tls: { plaintext: ['tcp'] },
    },
    security: OPEN,
    storage: {
      type: 'rocketmq',
      rocketmq: { nameServers: ['n1:9876', 'n2:9876'], cluster: 'Blue' },
    },
  });
  t.strictSame(
    keys.map((key) => key.replace('eventMesh.server.', '')),
    ['grpc.port', 'maxEventSize', 'useTls.enabled', 'rocketmq.accessKey'],
  );
  t.match(
    warnings,
    /^webhooks on private addresses.*\nthe mesh listens only on loopback.*\ncallers need no credential.*allowedHosts$/,
  );
});

t.test('an early release, whose broker is not in the file', async (t) => {
  const { config, warnings, keys } = await imported(`eventMesh.server.tcp.enabled=true
eventMesh.server.tcp.port=10002
eventMesh.server.tcp.allIdleSeconds=90
eventMesh.server.grpc.port=10205
eventMesh.connector.plugin.type=kafka
eventMesh.server.kafka.num.partitions=3
security.protocol=SASL_PLAINTEXT`);
  t.strictSame(config, {
    runtime: {
      ...{ adminPort: 10_106, tcpPort: 10_002, grpcPort: 10_205, legacyHttp: true },
      legacyTimeouts: { idleMs: 90_000 },
      topicDefaults: { partitions: 3 },
      tls: { plaintext: ['tcp', 'grpc'] },
    },
    security: OPEN,
    storage: { type: 'kafka' },
  });
  t.match(warnings, /also import kafka-client\.properties\n.*\(GSSAPI\) is not carried over/);
  t.strictSame(keys, []);
});

t.test('what is off stays off, and what is overridden or unknown is listed', async (t) => {
  const { config, warnings, keys } = await imported(`eventmesh.ws.port=-1
eventmesh.grpc.port=0
eventmesh.admin.token=
eventmesh.storage.type=pulsar
eventMesh.storage.plugin.type=kafka`);
  t.strictSame(config, { runtime: { adminPort: 10_106 }, security: OPEN });
  t.strictSame(keys, ['eventmesh.storage.type', 'eventMesh.storage.plugin.type']);
  t.match(warnings, /^pulsar cannot be the storage/);
});

t.test(
  'an open EventMesh stays open under its advertised name, and the file says so',
  async (t) => {
    const { stdout } = await runImport('eventmesh.http.advertisedAddr=mesh.example.com:8080');
    t.match(stdout, /# As in EventMesh, callers need no credential.*\n +open: true\n/);
    t.hasStrict(await loadSettings({ config: scratchFile('mesh.yaml', stdout) }, {}), {
      runtime: { host: '127.0.0.1' },
      security: { gate: { open: true, allowedHosts: ['mesh.example.com'] } },
    });
  },
);

t.test('what cannot be used stops it, with the line', async (t) => {
  const faults = [
    ['a=\\\n1\neventmesh.http.port=80 # web', /:3: eventmesh.http.port: .*not '80 # web'/],
    ['eventmesh.http.port=70000', /:1: eventmesh.http.port: invalid setting 'runtime.port'/],
    ['eventMesh.server.security.enabled=yes', /:1: .*expected true or false/],
    ['eventmesh.storage.type=kafak', /:1: .*'kafak' is none of EventMesh's plugins/],
    ['eventmesh.offset.path=C:\\users', /:1: \\u needs four/],
    [Buffer.from('eventmesh.http.port=80', 'utf16le'), /:1: it is not UTF-8/],
    ['runtime:\n  port: 80', /is it the right file/],
  ];
  for (const [text, pattern] of faults) failsWith(t, await runImport(text), pattern);
});
