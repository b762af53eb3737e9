import t from 'tap';
import { event } from '../support/api.js';
import { startMesh } from '../support/mesh.js';
import { AS_ADMIN, isRefused, rawConnection, requestBytes } from './support.js';

const { api, server, logs } = await startMesh(t);

const PUBLISH = 'POST /events/publish?topic=t';
const SUBSCRIBE = 'POST /events/subscribe';
const FRAME = 'POST /events/lite/publish-bytes?topic=t&lite=l';
const BINARY = { 'ce-specversion': '1.0', 'ce-id': '1', 'ce-source': 's', 'ce-type': 't' };
const subscription = (fields) => ({ clientId: 'c', topic: 't', ...fields });
const hook = (fields) => subscription({ webhook: { url: 'https://hooks.example/', ...fields } });
const hex = (text) => Buffer.from(text, 'hex');

/** By code: what the message must say, the request line, the body and the headers. */
const CASES = {
  INVALID_EVENT: [
    [/JSON/, PUBLISH, ''],
    [/JSON/, PUBLISH, '{"id":'],
    [/object/, PUBLISH, '[]'],
    [/UTF-8/, PUBLISH, Buffer.from(JSON.stringify(event('\xff')), 'latin1')],
    [/"id" is required/, PUBLISH, event(1, { id: undefined })],
    [/"id" must be a string/, PUBLISH, event(1, { id: 1 })],
    [/"time" must be a real date/, PUBLISH, event(1, { time: '2024-02-30T00:00:00Z' })],
    [/"orderId" must consist of lower-case/, PUBLISH, event(1, { orderId: 'a' })],
    [/"data_base64" must be standard base64/, PUBLISH, event(1, { data_base64: '***' })],
    [/"source" is required/, PUBLISH, '', { 'ce-specversion': '1.0', 'ce-id': '1' }],
    [/"ce-subject" is not valid UTF-8/, PUBLISH, '', { ...BINARY, 'ce-subject': '%ff' }],
    [/needs another Content-Type/, PUBLISH, 'hi', { ...BINARY, 'content-type': 'text/json' }],
    [/object.*index 0/, 'POST /events/publish-batch?topic=t', '[1]'],
    [/"specversion" is required/, 'POST /events/request?topic=t', {}],
    [/"specversion" is required/, 'POST /events/reply', { correlationId: 'a', event: {} }],
    [/"specversion" is required/, 'POST /events/lite/publish?topic=t&lite=l', {}],
    [/empty body/, FRAME, ''],
    [/must start with the bytes EF 01/, FRAME, Buffer.alloc(14)],
    [/ends before its lengths say/, FRAME, hex('ef01030000000000ffff00000000')],
    [/ends before its lengths say/, FRAME, hex('ef010300000000000000ffffffff')],
    [/bytes after its data/, FRAME, hex('ef0103000000000000000000000000')],
  ],
  INVALID_REQUEST: [
    [/missing query param 'topic'/, 'POST /events/publish', event(1)],
    [/'topic': expected string/, `${PUBLISH}&topic=u`, event(1)],
    [/'durability': expected one of/, `${PUBLISH}&durability=none`, event(1)],
    [/Content-Encoding/, PUBLISH, 'x', { ...BINARY, 'content-encoding': 'gzip' }],
    [/Content-Type is not a media type/, PUBLISH, 'x', { ...BINARY, 'content-type': 'json' }],
    [/missing field 'clientId'/, SUBSCRIBE, ''],
    [/the body is not valid JSON/, SUBSCRIBE, '{clientId'],
    [/the body must be a JSON object/, SUBSCRIBE, 'null'],
    [/'topic': expected string/, SUBSCRIBE, subscription({ topic: {} })],
    [/'mode': expected one of/, SUBSCRIBE, subscription({ mode: 'broadcast' })],
    [/unknown field 'ackTimeout'/, SUBSCRIBE, subscription({ ackTimeout: 5 })],
    [/'maxAttempts'.*>=1/, SUBSCRIBE, subscription({ maxAttempts: 0 })],
    [/'from': must be earliest, latest or/, SUBSCRIBE, subscription({ from: 'now' })],
    [/missing field 'webhook.url'/, SUBSCRIBE, hook({ url: undefined })],
    [/webhook.headers\["Host"\] is set by/, SUBSCRIBE, hook({ headers: { Host: 'a' } })],
    [/webhook.headers\["a"\] holds a character/, SUBSCRIBE, hook({ headers: { a: '\n' } })],
    [/webhook.secrets\[0\]/, SUBSCRIBE, hook({ secrets: ['?'] })],
    [/missing field 'clientId'/, 'POST /events/unsubscribe', {}],
    [/missing query param 'clientId'/, 'GET /events/poll'],
    [/'max': expected number/, 'GET /events/poll?clientId=c&max=ten'],
    [/'max'.*>=1/, 'GET /events/poll?clientId=c&max=0'],
    [/'timeoutMs'.*>=0/, 'GET /events/poll?clientId=c&timeoutMs=-1'],
    [/missing query param 'clientId'/, 'GET /events/stream'],
    [/missing deliveryId/, 'POST /events/ack', {}],
    [/not both/, 'POST /events/ack', { deliveryId: 'a', deliveryIds: [] }],
    [/'deliveryIds\[1\]': expected string/, 'POST /events/ack', { deliveryIds: ['a', 1] }],
    [/'delayMs'/, 'POST /events/nack', { deliveryId: 'a', delayMs: -1 }],
    [/'ackTimeoutMs'/, 'POST /events/extend', { deliveryId: 'a', ackTimeoutMs: 0.5 }],
    [/filters is not valid JSON/, 'GET /events/tail?topic=t&filters=['],
    [/'from'/, 'GET /events/tail?topic=t&from=yesterday'],
    [/Last-Event-ID/, 'GET /events/tail?topic=t', '', { 'last-event-id': '17' }],
    [/'timeoutMs'.*<=3600000/, 'POST /events/request?topic=t&timeoutMs=3600001', event(1)],
    [/missing field 'correlationId'/, 'POST /events/reply', { event: event(1) }],
    [/missing field 'event'/, 'POST /events/reply', { correlationId: 'a' }],
    [/missing query param 'lite'/, 'GET /events/lite/poll?topic=t'],
    [/'partitions'.*<=1024/, 'PUT /admin/topics/t', { partitions: 1025 }],
    [/unknown field 'retention'/, 'PUT /admin/topics/t', { retention: 1 }],
    [/not a valid url/, 'GET /admin/topics/%zz'],
    [/missing field 'to'/, 'POST /admin/subscriptions/s/seek', {}],
    [/cursor must be an id/, 'GET /admin/dead-letters?topic=t&cursor=x'],
    [/say what to discard/, 'POST /admin/dead-letters/discard?topic=t', {}],
  ],
  INVALID_NAME: [
    [/topic must not be empty/, 'POST /events/publish?topic=', event(1)],
    [/topic must not hold '\+' or '\*'/, 'POST /events/publish?topic=a%2Bb', event(1)],
    [/topic must not hold control/, 'POST /events/publish?topic=a%00', event(1)],
    [/topic must not hold/, 'POST /events/publish?topic=*&durability=local', event(1)],
    [/topic must not hold/, 'POST /events/request?topic=*', event(1)],
    [/topic must not hold/, 'GET /events/tail?topic=a/%2B'],
    [/'\+' must be a whole level/, SUBSCRIBE, subscription({ topic: 'a+' })],
    [/clientId must not be empty/, SUBSCRIBE, subscription({ clientId: '' })],
    [/group must not hold control/, SUBSCRIBE, subscription({ group: '\n' })],
    [/clientId must not be empty/, 'GET /events/stream?clientId='],
    [/lite must not hold/, 'POST /events/lite/create?topic=t&lite=*'],
    [
      /emcorrelationid must not be/,
      'POST /events/request?topic=t',
      event(1, { emcorrelationid: '' }),
    ],
    [/name must not hold/, 'PUT /admin/topics/a*', {}],
  ],
  INVALID_FILTER: [
    [
      /filters\[0\]\.regex is not a dialect/,
      SUBSCRIBE,
      subscription({ filters: [{ regex: 'a' }] }),
    ],
    [/filters\[0\]\.sql/, SUBSCRIBE, subscription({ filters: [{ sql: 'type =' }] })],
    [/filters.*must be a list/, 'GET /events/tail?topic=t&filters=null'],
  ],
};

t.test('each bad input gets a 400 that names the field and the cause', async (t) => {
  // One connection for all, to show that none of them costs it.
  const connection = await rawConnection(t, server.port);
  for (const [code, cases] of Object.entries(CASES)) {
    for (const [cause, line, body, headers] of cases) {
      const request = requestBytes(...line.split(' '), body, { ...AS_ADMIN.headers, ...headers });
      isRefused(t, (await connection.send(request))[0], 400, code, cause, `${line}: ${cause}`);
    }
  }
  t.strictSame(await api.admin('GET', '/topics'), [], 'nothing was stored');
  t.strictSame(await api.admin('GET', '/subscriptions'), []);
});

t.test('an id that was never a delivery is 404, alone or in a list', async (t) => {
  for (const route of ['ack', 'nack', 'extend']) {
    for (const body of [{ deliveryId: 'd-1' }, { deliveryIds: ['d-1'] }]) {
      const response = await api.request('POST', `/events/${route}`, body);
      isRefused(t, response, 404, 'DELIVERY_NOT_FOUND', /unknown deliveryId "d-1"/);
    }
  }
});

t.test('an unknown path is 404, and a wrong method 405, whatever the body', async (t) => {
  for (const path of ['/', '/events', '/events/publish/more', '/session/more']) {
    isRefused(t, await api.request('POST', path, '{'), 404, 'ROUTE_NOT_FOUND', /openapi\.json/);
  }
  for (const [method, path, allow] of [
    ['GET', '/events/publish?topic=t', 'POST'],
    ['POST', '/events/poll', 'GET'],
    ['PATCH', '/admin/topics/t', 'GET, PUT, DELETE'],
  ]) {
    const response = await api.request(method, path, undefined, AS_ADMIN);
    isRefused(t, response, 405, 'METHOD_NOT_ALLOWED', /method not allowed/);
    t.equal(response.headers.get('allow'), allow);
  }
  const head = await fetch(`${api.url}/events/poll?clientId=c`, { method: 'HEAD' });
  t.equal(head.status, 405, 'a HEAD would take events and show none');
});

t.test('what is not HTTP is answered in the same form', async (t) => {
  const chunked = { 'Transfer-Encoding': 'chunked' };
  for (const [cause, request] of [
    [/not valid HTTP/, 'hello\r\n\r\n'],
    [/chunk size/, requestBytes('POST', '/events/publish?topic=t', 'zz\r\n', chunked)],
    [/longer than 65536 bytes/, requestBytes('GET', '/healthz', '', { a: 'x'.repeat(200_000) })],
  ]) {
    const [response] = await (await rawConnection(t, server.port)).send(request);
    isRefused(t, response, 400, 'INVALID_REQUEST', cause);
  }
});

t.test('a WebSocket without a clientId is refused before the upgrade', async (t) => {
  await t.rejects(api.socket('/events/stream'), /response: 400/);
  await t.rejects(api.socket('/events/stream', 'another.v1'), /response: 400/);
});

t.test('a caller that hangs up in the middle of a body stores nothing', async (t) => {
  const { socket } = await rawConnection(t, server.port);
  const lines = `${JSON.stringify(event(1))}\n${JSON.stringify(event(2))}`;
  const request = requestBytes('POST', '/events/publish-batch?topic=cut', lines);
  await new Promise((resolve) => {
    socket.once('close', resolve).end(request.subarray(0, request.lastIndexOf('\n')));
  });
  t.strictSame(await api.admin('GET', '/topics'), []);
});

t.test('none of this was logged as a fault of the server', async (t) => {
  t.strictSame(
    logs.filter(({ level }) => level >= 40),
    [],
  );
});
