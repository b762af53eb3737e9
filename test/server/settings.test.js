import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import t from 'tap';
import { loadSettings } from '../../dist/src/server/load-settings.js';
import { PAGE, withTables } from '../../scripts/settings-page.js';
import { scratchFile } from '../cli/support.js';

const fromFile = (content, environment = {}) =>
  loadSettings({ config: scratchFile('mesh.yaml', content) }, environment);

t.test('flags win over sections, then variables, then the file', async (t) => {
  const config = scratchFile('mesh.json', '{"runtime": {"port": 1, "workers": 7}}');
  const variables = { ACTORMESH_RUNTIME_PORT: '2' };
  const portOf = async (options, environment) => {
    const { runtime } = await loadSettings({ config, ...options }, environment);
    t.equal(runtime.workers, 7, 'the rest of the section stays');
    return runtime.port;
  };
  t.equal(await portOf({}, {}), 1);
  t.equal(await portOf({}, variables), 2);
  t.equal(await portOf({ runtime: { port: 3 } }, variables), 3);
  t.equal(await portOf({ runtime: { port: 3 }, port: 0 }, variables), 0);
});

t.test("a variable takes its setting's type", async (t) => {
  const variables = {
    ACTORMESH_RUNTIME_AUTO_CREATE: 'false',
    ACTORMESH_RUNTIME_LIMITS_EVENT_BYTES: '2048',
    ACTORMESH_RUNTIME_TOPIC_DEFAULTS_RETENTION_MS: 'null',
    ACTORMESH_SECURITY_GATE_ADMIN_TOKEN: '007',
    ACTORMESH_SECURITY_GATE_ALLOWED_ORIGINS: 'https://a.test, https://b.test',
    ACTORMESH_SECURITY_GATE_EGRESS_ALLOW: '["[::1]:80"]',
  };
  t.hasStrict(await loadSettings({}, variables), {
    runtime: {
      autoCreate: false,
      limits: { eventBytes: 2048 },
      topicDefaults: { retentionMs: null },
    },
    security: {
      gate: {
        adminToken: '007',
        allowedOrigins: ['https://a.test', 'https://b.test'],
        egressAllow: ['[::1]:80'],
      },
    },
  });
  const unbracketed = await loadSettings(
    {},
    { ACTORMESH_SECURITY_GATE_EGRESS_ALLOW: '[::1]:80,a.test' },
  );
  t.strictSame(unbracketed.security.gate.egressAllow, ['[::1]:80', 'a.test']);
  await t.rejects(loadSettings({}, { ACTORMESH_RUNTIME_PORT: 'http' }), {
    code: 'INVALID_CONFIG',
    message: /ACTORMESH_RUNTIME_PORT.*expected number/,
  });
});

t.test('foreign and empty variables change nothing', async (t) => {
  const variables = {
    ACTORMESH_PORT: 'tcp://127.0.0.1:80',
    ACTORMESH_PORT_10105_TCP_ADDR: '127.0.0.1',
    ACTORMESH_RUNTIME_UNKNOWN: '1',
    ACTORMESH_RUNTIME_HOST: '',
    ACTORMESH_SECURITY_GATE_ADMIN_TOKEN: '',
  };
  t.strictSame(await loadSettings({}, variables), await loadSettings({}, {}));
});

t.test('${NAME} is a variable, wherever a setting comes from', async (t) => {
  const environment = {
    PORT: '80',
    SHOP: '007',
    ODD: 'a${PORT}',
    HOSTS: 'a.test,b.test',
    YES: 'true',
  };
  const yaml = `runtime:
  port: \${PORT}
security.gate:
  open: \${YES}
  allowedHosts: \${HOSTS}
  principals:
    - { name: shop, token: "\${SHOP}" }
    - { name: "$\${SHOP}", token: "x-\${ODD}" }
connector:
  definitions: [{ id: c, className: file, mode: sink, topic: t, config: { path: "\${LATER}" } }]`;
  t.hasStrict(await fromFile(yaml, environment), {
    runtime: { port: 80 },
    security: {
      gate: {
        open: true,
        allowedHosts: ['a.test', 'b.test'],
        principals: [{ token: '007' }, { name: '${SHOP}', token: 'x-a${PORT}' }],
      },
    },
    connector: { definitions: [{ config: { path: '${LATER}' } }] },
  });
  const options = { adminToken: '${SHOP}', security: { gate: { readOnlyToken: '${ODD}' } } };
  const variables = {
    ACTORMESH_SECURITY_GATE_PRINCIPALS: '[{"name":"a","token":"${PORT}"}]',
    ACTORMESH_SECURITY_GATE_OPEN: 'true',
  };
  t.hasStrict((await loadSettings(options, { ...environment, ...variables })).security.gate, {
    adminToken: '007',
    readOnlyToken: 'a${PORT}',
    principals: [{ token: '80' }],
    open: true,
  });
});

t.test('a slip that would open the mesh, or make a token of a name, is refused', async (t) => {
  const withToken = (token) => `security.gate: { principals: [{ name: a, token: "${token}" }] }`;
  const nothing = createHash('sha256').digest('hex');
  for (const [content, environment, message] of [
    [withToken('${SHOP}'), {}, /principals\[0\]\.token needs the variable SHOP, which is not set/],
    [withToken('x${SHOP}'), { SHOP: '' }, /SHOP, which is empty/],
    [withToken('${SHOP:-x}'), { SHOP: 'a' }, /must be written as \$\{NAME\}/],
    [withToken('$SHOP'), { SHOP: 'a' }, /must be written as/],
    [withToken(''), {}, /principals\[0\]\.token/],
    [`security.gate: { principals: [{ name: a, tokenSha256: ${nothing} }] }`, {}, /empty token/],
    ['security.gate: { principles: [] }', {}, /unknown setting/],
    ['security.gate: { jwt: }', {}, /jwt/],
    ['security: principals', {}, /security/],
    ['security.gate: { signature: { coversData: true } }', {}, /needs secrets/],
    ['security.gate: { allowedHosts: ["https://a.test"] }', {}, /no scheme or port/],
    ['', { ACTORMESH_SECURITY_PRINCIPALS: '[]' }, /unknown variable ACTORMESH_SECURITY_PRINCIPALS/],
    ['', { ACTORMESH_RUNTIME_TLS_CERT: 'a.pem' }, /unknown variable/],
    ['', { ACTORMESH_SECURITY_GATE_JWT_SECRET: '' }, /JWT_SECRET is empty/],
    ['', { ACTORMESH_SECURITY_GATE_PRINCIPALS: '' }, /PRINCIPALS is empty/],
  ]) {
    await t.rejects(fromFile(content, environment), { code: 'INVALID_CONFIG', message });
  }
  const twice = await fromFile('security: { gate: { principals: } }\nsecurity.gate:');
  t.strictSame(twice.security.gate.principals, [], 'an empty section hides nothing');
});

t.test('a file means the same however it was saved', async (t) => {
  const yaml =
    'runtime:\n  port: 80\n  autoCreate: false\nsecurity:\n  gate:\n    adminToken: "007"\n';
  const expected = await fromFile(yaml);
  t.hasStrict(expected, {
    runtime: { port: 80, autoCreate: false },
    security: { gate: { adminToken: '007' } },
  });
  const forms = {
    'byte-order mark and CRLF': `\ufeff${yaml.replaceAll('\n', '\r\n')}`,
    'lone carriage returns': yaml.replaceAll('\n', '\r'),
    'quoted numbers and booleans': yaml.replace(/80|false/g, '"$&"'),
    'unquoted digits': yaml.replaceAll('"', ''),
    'a dotted section': yaml.replace('security:\n  gate', 'security.gate').replaceAll('"', ''),
    'no-break spaces after values': yaml.replaceAll('"', '').replace(/80|007/g, '$&\u00a0'),
    'empty sections': `${yaml}storage:\nconnector:\n`,
    'JSON with tabs': JSON.stringify(expected, null, '\t'),
  };
  for (const [name, text] of Object.entries(forms))
    t.strictSame(await fromFile(text), expected, name);
});

t.test('a bad file is refused with its cause, and without its secrets', async (t) => {
  for (const [content, message] of [
    ['runtim:\n  port: 1', /unknown setting 'runtim'$/],
    ['runtime:\n  limits:\n    eventBytes: 1MB', /'runtime.limits.eventBytes': expected number/],
    ['runtime:\n  port: 1\n  port: 2', /keys must be unique at line 3/],
    ['runtime:\n  port:\u00a080\n  host: a', /\(line 2 has a no-break space\)$/],
    ['runtime:\n\u00a0\u00a0port: 80', /\(line 2 has a no-break space\)$/],
    ['runtime:\n  port\u00a0: 80', /unknown setting 'runtime.port\\u00a0'/],
    ['```yaml\nruntime:\n  port: 80\n```', /\(line 1 has a code fence\)$/],
    ['{\n  "runtime": {}, // ours\n  "storage": {}\n}', /\(line 2 has a \/\/ comment/],
    ['runtim: http://a # b\u00a0// c', /unknown setting 'runtim'$/],
    ['- runtime', /must hold sections/],
    [Buffer.from('\ufeffruntime:', 'utf16le'), /save it as UTF-8/],
    ['security.gate:\n  adminToken: "hunter2', /^(?![^]*hunter2).*line 2/],
  ]) {
    await t.rejects(fromFile(content), { code: 'INVALID_CONFIG', message });
  }
});

t.test('the manual has the tables that `npm run docs` makes', async (t) => {
  const page = readFileSync(PAGE, 'utf8');
  t.equal(await withTables(page.replace(/^\| `runtime\.port`.*\n/m, '')), page);
});
