import { readdirSync } from 'node:fs';
import t from 'tap';
import { startGated } from '../security/gate/support.js';
import { scratchFolder } from '../support/folders.js';
import { failsWith, run, scratchFile } from './support.js';

const check = (gate, options) =>
  run(
    [
      'config',
      'check',
      scratchFile('mesh.yaml', `security:\n  gate:\n${gate.replace(/^/gm, '    ')}`),
    ],
    options,
  );

t.test('a good file is summed up, with its likely slips and without its tokens', async (t) => {
  const cwd = scratchFolder();
  const gate = `principals:
  - { name: shop, tenant: acme, token: "top-secret", roles: [writer] }
acl:
  - { principal: shop, resource: "orders.*", action: PUBLISH, effect: ALLOW }
  - { principal: shpo, resource: "*", action: ANY, effect: DENY }
quotas:
  acme: { THROUGHPUT: 1000, CONNECTIONS: 100 }`;
  const { code, stdout } = await check(gate, { cwd });
  t.equal(code, 0);
  t.match(
    stdout,
    /acl +2 rules\nquotas +acme\nwarning: acl\[1\] is for shpo.*\nthe settings are valid\n$/,
  );
  t.notMatch(stdout, 'top-secret');
  t.strictSame(readdirSync(cwd), []);
});

t.test('a bad one gets a line that names the setting', async (t) => {
  const cases = [
    ['principals: [{ name: a }]', /principals\[0\].*exactly one of token/],
    [
      'principals: [{ name: a, token: x }, { name: b, token: x }]',
      /"a" and "b" have the same credential/,
    ],
    [
      'acl: [{ principal: a, resource: "*.eu", action: ANY, effect: DENY }]',
      /acl\[0\]\.resource.*only at its end/,
    ],
    ['quotas: { acme: { THRUPUT: 1 } }', /unknown setting.*THRUPUT/],
    ['jwt: { publicKeyFile: /no/such/file }', /publicKeyFile/],
    [`jwt: { secret: ${'x'.repeat(32)} }`, /jwt needs an audience/],
    ['audit: { topic: "a+" }', /audit\.topic/],
  ];
  for (const [gate, pattern] of cases) failsWith(t, await check(gate), pattern);
});

t.test('publish and tail take a token', async (t) => {
  const { server } = await startGated(t);
  const env = { ACTORMESH_URL: server.url };
  const publish = ['publish', 't', '--data', '{"n":1}'];
  failsWith(t, await run(publish, { env }), /give --token or set ACTORMESH_TOKEN/);
  t.equal((await run([...publish, '--token', 'shop-secret'], { env })).code, 0);
  const tail = await run(['tail', 't', '--from', 'earliest', '-n', '1'], {
    env: { ...env, ACTORMESH_TOKEN: 'billing-secret' },
  });
  t.strictSame(JSON.parse(tail.stdout).data, { n: 1 });
});
