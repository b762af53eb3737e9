import { writeFileSync } from 'node:fs';
import t from 'tap';
import { scratchFile } from '../../cli/support.js';
import { event } from '../../support/api.js';
import { startMesh } from '../../support/mesh.js';
import { spawnMesh } from '../../support/process.js';
import { eventually } from '../../support/wait.js';
import { allow, closeOf, idsOf, principal, PRINCIPALS, startGated, statusOf } from './support.js';

t.test(
  'a token that is withdrawn ends all that it has opened, at no cost in attempts',
  async (t) => {
    const { api, shop, billing, operator } = await startGated(t);
    await shop.subscribe('streams', 't', { group: 'g' });
    await billing.subscribe('heir', 't', { group: 'g' });
    const { ticket } = await shop.ok('POST', '/events/ticket', { topic: 't' });
    const streams = [
      await shop.sse('/events/stream?clientId=streams'),
      await shop.sse('/events/tail?topic=t'),
      await api.sse(`/events/tail?topic=t&ticket=${ticket}`),
    ];
    const closings = [
      closeOf(await shop.socket('/events/stream?clientId=plain')),
      closeOf(await shop.socket('/events/stream', 'actormesh.v1')),
    ];
    const bystander = await billing.sse('/events/tail?topic=t');
    t.teardown(bystander.close);
    await billing.publish('t', event('held'));
    await eventually(() => streams[0].messages.length === 1);

    await operator.ok('PUT', '/admin/gate', {
      principals: [principal('shop', 'acme', { token: 'rotated' }), PRINCIPALS[1]],
    });
    await eventually(() => streams.every(({ isEnded }) => isEnded));
    t.strictSame(await Promise.all(closings), Array(2).fill([1008, 'UNAUTHORIZED']));
    t.match(await billing.receive('heir', 1), [{ attempt: 1 }]);
    t.equal(await statusOf(shop.poll('streams')), 401);
    t.equal(await statusOf(api.ok('GET', `/events/tail?topic=t&ticket=${ticket}`)), 401);
    t.equal(await statusOf(api.as('rotated').poll('streams')), 200);
    t.notOk(bystander.isEnded);
  },
);

t.test('a new ACL ends a tail, and takes a topic from a stream and a waiting poll', async (t) => {
  const { shop, billing, operator } = await startGated(t);
  for (const clientId of ['streams', 'polls']) await billing.subscribe(clientId, '+');
  await shop.publish('closed', []);
  const [tail, stream] = [
    await billing.sse('/events/tail?topic=closed'),
    await billing.sse('/events/stream?clientId=streams'),
  ];
  t.teardown(stream.close);
  const polled = billing.poll('polls', { timeoutMs: 30_000 });
  await operator.ok('PUT', '/admin/gate', { acl: [allow('shop', '*'), allow('billing', 'open')] });
  await shop.publish('closed', event('closed'));
  await shop.publish('open', event('open'));
  t.strictSame(idsOf(await polled), ['open']);
  await eventually(() => tail.isEnded && stream.messages.length > 0);
  t.strictSame(
    [...tail.messages, ...stream.messages].map(({ data }) => JSON.parse(data).event.id),
    ['open'],
  );
});

t.test(
  'rules from the API close an open mesh, last through a restart, and can be taken back',
  async (t) => {
    const first = await startMesh(t);
    const anonymous = await first.api.sse('/events/tail?topic=t');
    const shown = await first.api.admin('PUT', '/gate', { principals: PRINCIPALS.slice(0, 1) });
    t.strictSame(shown, {
      open: false,
      overridden: ['principals'],
      principals: [{ name: 'shop', tenant: 'acme', roles: [], scopes: [] }],
      acl: null,
      quotas: {},
    });
    await eventually(() => anonymous.isEnded);
    t.match(
      await first.api.admin('PUT', '/gate', { quotas: {} }),
      { open: false },
      'a change leaves the other parts',
    );
    await t.rejects(
      first.api.admin('PUT', '/gate', {
        principals: [PRINCIPALS[0], { ...PRINCIPALS[0], name: 'twin' }],
      }),
      /same credential/,
    );
    await first.server.close();

    const { api } = await startMesh(t, { data: first.data });
    t.equal(await statusOf(api.poll('c')), 401);
    t.equal(await statusOf(api.as('shop-secret').poll('c')), 200);
    await t.rejects(api.admin('DELETE', '/gate'), { code: 'GATE_CONFLICT', message: /open=true/ });
    t.equal(await statusOf(api.poll('c')), 401, 'only a request that says so opens it');
    t.match(await api.admin('DELETE', '/gate?open=true'), { open: true });
    t.equal(await statusOf(api.poll('c')), 200);
  },
);

t.test('SIGHUP reads the file again, and a bad one changes nothing', async (t) => {
  const yaml = (lines) => `security:\n  gate:\n    principals:\n${lines}`;
  const file = scratchFile('mesh.yaml', yaml('      - { name: 007, token: 0012345 }\n'));
  const mesh = await spawnMesh(t, { args: ['--config', file] });
  const reload = async (text, expected) => {
    const before = mesh.stderr.length;
    writeFileSync(file, text);
    mesh.child.kill('SIGHUP');
    await eventually(() => mesh.stderr.slice(before).includes(expected), expected);
  };
  const stream = await mesh.api.as('0012345').sse('/events/stream?clientId=c');
  t.equal(stream.response.statusCode, 200);

  await reload(
    yaml('      - { name: a, token: "top-secret", tenant: [] }\n'),
    'the old settings stay',
  );
  t.match(mesh.stderr, 'principals[0].tenant');
  t.notMatch(mesh.stderr, 'top-secret');
  t.notOk(stream.isEnded);

  await reload(yaml('      # - { name: 007, token: 0012345 }\n'), 'reloaded');
  await eventually(() => stream.isEnded);
  t.equal(
    await statusOf(mesh.api.poll('c')),
    401,
    'a list with nobody left in it does not open the gate',
  );
});
