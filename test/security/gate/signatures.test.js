import { createHmac } from 'node:crypto';
import t from 'tap';
import { event } from '../../support/api.js';
import { startGated, statusOf } from './support.js';

const mac = (secret, ...parts) =>
  parts.reduce((hmac, part) => hmac.update(part), createHmac('sha256', secret)).digest('hex');
const plain = (id, secret = 'new') =>
  event(id, { emsignature: mac(secret, `${id}|test|test.event`) });

t.test("EventMesh's signature is checked against any of the secrets", async (t) => {
  const { shop, operator } = await startGated(t, {
    signature: { secrets: ['old', 'new'], coversData: false },
  });
  t.equal(await statusOf(shop.publish('t', [plain('é'), plain('2', 'old')])), 200);
  const refusalOf = async (body) =>
    (await shop.request('POST', '/events/publish-batch?topic=other', body)).body;
  t.match(await refusalOf([event(1)]), { code: 'UNAUTHORIZED', error: /^missing signature/ });
  t.match(await refusalOf([plain('1'), { ...plain('2'), type: 'changed' }]), {
    error: /^signature mismatch/,
    index: 1,
  });
  t.equal(
    await statusOf(shop.ok('POST', '/events/lite/publish?topic=other&lite=l', event(1))),
    401,
  );
  t.equal(await statusOf(shop.ok('POST', '/events/request?topic=other', event(1))), 401);
  t.equal(
    await statusOf(shop.ok('POST', '/events/reply', { correlationId: 'c', event: event(1) })),
    401,
  );
  t.equal(
    await statusOf(operator.ok('GET', '/admin/topics/other?tenant=acme')),
    404,
    'nothing was touched',
  );
});

t.test('the other form covers the data, in whichever mode it is sent', async (t) => {
  const { shop } = await startGated(t, { signature: { secrets: ['new'] } });
  await t.rejects(shop.publish('t', plain('1')), { status: 401, message: /coversData/ });
  const sign = (type, body) => mac('new', `1\ntest\ntest.event\n${type}\n`, body);
  const send = (text) => statusOf(shop.ok('POST', '/events/publish?topic=t', text));
  const structured = (data, more) =>
    JSON.stringify(event(1, { emdatasignature: sign('', '{"total":1.10}'), ...more })).replace(
      /}$/,
      `,"data":${data}}`,
    );

  t.equal(await send(structured('{ "total": 1.10 }')), 200, 'white space does not count');
  t.equal(await send(structured('{"total":9.10}')), 401);
  t.equal(await send(structured('"{\\"total\\":1.10}"')), 401, 'nor may it become a string');
  t.equal(await send(structured('{"total":1.10}', { datacontenttype: 'text/plain' })), 401);
  t.equal(await send(plain('1')), 401, "EventMesh's form is not enough");

  const emdatasignature = sign('text/plain', 'grüß');
  t.equal(
    await send(event(1, { emdatasignature, datacontenttype: 'text/plain', data: 'grüß' })),
    200,
  );
  const attributes = Object.entries(event(1, { emdatasignature })).map(([name, value]) => [
    `ce-${name}`,
    value,
  ]);
  const headers = { ...Object.fromEntries(attributes), 'content-type': 'text/plain' };
  t.equal(await statusOf(shop.ok('POST', '/events/publish?topic=t', 'grüß', { headers })), 200);
});
