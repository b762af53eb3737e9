import t from 'tap';
import { curlAgent, inboxOf, send, startAgent } from '../../agents/support.js';
import { allow, startGated } from '../../security/gate/support.js';
import { startMesh } from '../../support/mesh.js';
import { eventually } from '../../support/wait.js';
import { gistOf, message, messageV03, pathOf, rpc } from './support.js';

const { api } = await startMesh(t, { workers: 1, runtime: { limits: { bodyBytes: 2 ** 21 } } });
await startAgent(t, api, 'echo', ({ text }) => text);
const V1 = { 'a2a-version': '1.0' };
const configuration = { returnImmediately: true };
const cardOf = (api, agent, headers, name = 'agent-card.json') =>
  api.request('GET', `${pathOf(agent)}.well-known/${name}`, undefined, { headers });
const rest = (method, agent, path, body, headers) =>
  api.request(method, pathOf(agent) + path, body, { headers });
const codeOf = async (response) => (await response).body.error?.code;

t.test('a card has what A2A requires, and nothing that would lead past the mesh', async (t) => {
  await curlAgent(api, 'odd', {
    skills: [{ id: 'sum', examples: 5 }],
    provider: 'nobody',
    capabilities: { streaming: false, extendedAgentCard: true },
    supportedInterfaces: [{ url: 'urn:example:elsewhere' }],
    securitySchemes: { own: {} },
    signatures: [{}],
  });
  const url = `${api.url}/a2a/agents/odd`;
  const { body, headers } = await cardOf(api, 'odd', V1);
  t.strictSame(body, {
    name: 'odd',
    description: 'The agent odd',
    version: '1.0.0',
    supportedInterfaces: [
      { url, protocolBinding: 'JSONRPC', protocolVersion: '1.0' },
      { url, protocolBinding: 'HTTP+JSON', protocolVersion: '1.0' },
      { url, protocolBinding: 'JSONRPC', protocolVersion: '0.3' },
    ],
    capabilities: { streaming: true, pushNotifications: true },
    defaultInputModes: ['text/plain', 'application/json'],
    defaultOutputModes: ['text/plain', 'application/json'],
    skills: [{ id: 'sum', name: 'sum', description: 'sum', tags: ['sum'] }],
  });
  t.equal(headers.get('cache-control'), 'public, max-age=60');
  t.match(headers.get('vary'), 'A2A-Version');
  const hybrid = { ...body, url, preferredTransport: 'JSONRPC', protocolVersion: '0.3.0' };
  t.strictSame((await cardOf(api, 'odd', {}, 'agent.json')).body, hybrid);

  const cached = { 'if-none-match': headers.get('etag') };
  t.equal((await cardOf(api, 'odd', { ...V1, ...cached })).status, 304);
  t.equal((await cardOf(api, 'odd', cached)).status, 200, 'the hybrid has another tag');
  await curlAgent(api, 'odd', { version: '2' });
  t.equal((await cardOf(api, 'odd', { ...V1, ...cached })).body.version, '2');
  t.has(await cardOf(api, 'none'), { status: 404, body: { error: { status: 'NOT_FOUND' } } });
});

t.test('the version is the one asked for, or else that of the method', async (t) => {
  const get = (method, version, agent = 'echo') =>
    codeOf(rpc(api, agent, method, { id: 'x' }, version && { 'a2a-version': version }));
  const answers = [
    ...[get('GetTask'), get('tasks/get'), get('GetTask', '1.0.1'), get('tasks/get', '0.3.0')],
    ...[get('GetTask', '0.3'), get('tasks/get', '1.0'), get('GetTask', '2.0')],
  ];
  t.strictSame(
    await Promise.all(answers),
    [-32001, -32001, -32001, -32001, -32601, -32601, -32009],
  );
  t.has((await rest('GET', 'echo', 'tasks?A2A-Version=0.3')).body.error, {
    code: 400,
    details: [{ reason: 'VERSION_NOT_SUPPORTED', domain: 'a2a-protocol.org' }],
  });

  await curlAgent(api, 'new', { mesh: { servesV03: false } });
  const { body } = await cardOf(api, 'new');
  t.strictSame([body.url, body.supportedInterfaces.length], [undefined, 2]);
  t.equal(await get('tasks/get', undefined, 'new'), -32009);
  for (const method of ['message/send', 'message/stream'])
    t.equal(await codeOf(rpc(api, 'new', method, { message: messageV03('x') })), -32009);
});

t.test('a bad envelope gets the code that JSON-RPC has for it', async (t) => {
  const post = async (body, type = 'application/a2a+json') => {
    const headers = { 'content-type': type };
    const response = await api.request('POST', '/a2a/agents/echo', body, { headers });
    return [response.status, response.body.id, response.body.error?.code];
  };
  const request = { jsonrpc: '2.0', id: 'r', method: 'ListTasks' };
  t.strictSame(await post(request), [200, 'r', undefined]);
  t.strictSame(await post('{'), [200, null, -32700]);
  t.strictSame(await post('<xml/>', 'text/xml'), [200, null, -32005]);
  t.strictSame(await post([request]), [200, null, -32600]);
  t.strictSame(await post({ ...request, id: {} }), [200, null, -32600]);
  t.strictSame(await post({ ...request, jsonrpc: '1.0' }), [200, 'r', -32600]);
  t.strictSame(await post({ ...request, method: 'constructor' }), [200, 'r', -32601]);
  t.strictSame(await post({ ...request, params: [] }), [200, 'r', -32602]);
  t.strictSame(await post({ ...request, method: 'GetExtendedAgentCard' }), [200, 'r', -32004]);
  t.strictSame(await post(' '.repeat(2 ** 21 + 1)), [413, null, -32000]);
  t.has(await rpc(api, 'none', 'SendMessage', { message: message('x') }), { status: 404 });
});

t.test('bad params are refused by name', async (t) => {
  const withParts = (...parts) => ({ message: message('', { parts }) });
  const cases = [
    ['SendMessage', {}, 'message'],
    ['SendMessage', { message: message('x', { role: 'user' }) }, 'message.role'],
    ['SendMessage', { message: message('x', { messageId: '' }) }, 'message.messageId'],
    ['SendStreamingMessage', withParts(), 'message.parts'],
    ['SendMessage', withParts({ text: {} }), 'parts[0].text'],
    ['SendMessage', withParts({ text: 'x', url: 'y' }), 'exactly one'],
    [
      'SendMessage',
      { message: message('x'), configuration: { returnImmediately: 'false' } },
      'returnImmediately',
    ],
    ['GetTask', { id: 'x', historyLength: -1 }, 'historyLength'],
    ['ListTasks', { pageSize: 101 }, 'pageSize'],
    ['ListTasks', { pageToken: 'junk' }, 'pageToken'],
    ['ListTasks', { status: 'working' }, 'status'],
    ['ListTasks', { statusTimestampAfter: 'now' }, 'statusTimestampAfter'],
    ['message/send', { message: messageV03({}) }, 'parts[0].text'],
    ['message/stream', { message: messageV03('', { parts: [{ kind: 'file' }] }) }, 'file'],
    ['message/stream', { message: messageV03('', { parts: [] }) }, 'message.parts'],
    ['tasks/get', { id: 5 }, 'id'],
  ];
  for (const [method, params, word] of cases)
    t.match((await rpc(api, 'echo', method, params)).body.error, { code: -32602, message: word });

  const deep = `${'['.repeat(20_000)}${']'.repeat(20_000)}`;
  for (const [method, made] of [
    ['SendMessage', message],
    ['message/send', messageV03],
    ['message/stream', messageV03],
  ]) {
    const params = { message: made('x', { metadata: { deep: 'DEEP' } }) };
    const body = JSON.stringify({ jsonrpc: '2.0', method, params }).replace('"DEEP"', deep);
    t.equal(await codeOf(rest('POST', 'echo', '', body)), -32602, `${method}, nested too deep`);
  }
});

t.test("Protobuf's spellings are taken, and content is kept as it is", async (t) => {
  const sent = { message_id: 'snake', role: 'ROLE_USER', taskId: '', metadata: null };
  const parts = [{ text: '', media_type: 'text/plain' }, { data: { a_b: '' } }, { data: null }];
  const { task } = (await rest('POST', 'echo', 'message:send', { message: { ...sent, parts } }))
    .body;
  t.strictSame(task.history[0].parts, [{ text: '', mediaType: 'text/plain' }, ...parts.slice(1)]);
  const { result } = (await rpc(api, 'echo', 'tasks/get', { id: task.id })).body;
  t.has(result.history[0].parts[2], { kind: 'data', data: { value: null } });

  const params = { message: messageV03('x'), configuration: { historyLength: null } };
  const blocked = (await rpc(api, 'echo', 'message/send', params)).body.result;
  t.equal(blocked.status.state, 'completed', 'in 0.3, a configuration without blocking blocks');
  const empty = { tasks: [], nextPageToken: '', pageSize: 50, totalSize: 0 };
  t.strictSame((await rest('GET', 'echo', 'tasks?contextId=none')).body, empty);
});

t.test("a card's media types and required extensions are enforced", async (t) => {
  await curlAgent(api, 'picky', {
    defaultInputModes: ['text'],
    skills: [{ id: 'see', inputModes: ['image/*', 'application/PDF'] }],
    capabilities: { extensions: [{ uri: 'urn:needed', required: true }, { uri: 'urn:optional' }] },
  });
  const codeFor = (mediaType, headers = { 'a2a-extensions': 'urn:other, urn:needed' }) => {
    const params = { message: message('', { parts: [{ raw: '', mediaType }] }), configuration };
    return codeOf(rpc(api, 'picky', 'SendMessage', params, headers));
  };
  for (const type of [undefined, 'text/csv', 'image/png', 'application/pdf; v=2'])
    t.equal(await codeFor(type), undefined, type ?? 'no type');
  t.equal(await codeFor('audio/ogg'), -32005);
  t.equal(await codeFor('text/csv', {}), -32008);
  t.equal(await codeFor('text/csv', { 'x-a2a-extensions': 'urn:needed' }), undefined);
  t.equal((await rest('GET', 'picky', 'tasks')).body.totalSize, 5);
});

t.test('a subscription goes on from Last-Event-ID, also after the end', async (t) => {
  const id = await send(api, 'echo', 'answer', { sync: true });
  const after = async (lastId) => {
    const path = `${pathOf('echo')}tasks/${id}:subscribe`;
    const stream = await api.sse(path, { 'last-event-id': lastId });
    await eventually(() => stream.isEnded);
    const events = stream.messages.map(({ id, data }) => `${id} ${gistOf(JSON.parse(data))}`);
    return [stream.response.statusCode, ...events];
  };
  t.strictSame(await after('1'), [200, '2 WORKING', '3 answer', '4 COMPLETED']);
  t.strictSame(await after('3'), [200, '4 COMPLETED']);
  t.strictSame([await after('5'), await after('x')], [[400], [400]]);
});

t.test('a page of large tasks ends early, and the next goes on from there', async (t) => {
  await curlAgent(api, 'large');
  await Promise.all(Array.from({ length: 12 }, () => send(api, 'large', 'x'.repeat(2 ** 18))));
  const { body: first } = await rest('GET', 'large', 'tasks');
  const { body: second } = await rest('GET', 'large', `tasks?pageToken=${first.nextPageToken}`);
  t.strictSame([first.tasks.length, second.tasks.length, second.nextPageToken], [10, 2, '']);
});

t.test('behind a gate, refusals and outages have their HTTP status', async (t) => {
  const acl = [allow('shop', inboxOf('*')), allow('billing', inboxOf('a'), 'A2A')];
  const quotas = { acme: { CONNECTIONS: 1, BACKLOG: 1 } };
  const runtime = { instanceUrl: 'https://mesh.invalid/base/' };
  const gated = await startGated(t, { acl, quotas }, undefined, { runtime });
  const { shop, billing, rival, server } = gated;
  await shop.ok('POST', '/a2a/agent-card', { name: 'a' });

  const card = await cardOf(shop, 'a', V1);
  t.has(card.body, {
    supportedInterfaces: [{ url: 'https://mesh.invalid/base/a2a/agents/a' }],
    securitySchemes: { bearer: { httpAuthSecurityScheme: { scheme: 'Bearer' } } },
  });
  t.match(card.headers.get('cache-control'), /^private/);
  t.strictSame((await cardOf(shop, 'a')).body.security, [{ bearer: [] }]);

  const { task } = (await rpc(shop, 'a', 'SendMessage', { message: message('x'), configuration }))
    .body.result;
  const { id } = task;
  t.equal(await codeOf(rpc(billing, 'a', 'GetTask', { id })), -32001);
  t.equal((await rpc(billing, 'a', 'ListTasks')).body.result.totalSize, 0);
  const sends = {
    SendMessage: message('x'),
    SendStreamingMessage: message('x'),
    'message/send': messageV03('x'),
    'message/stream': messageV03('x'),
  };
  for (const [method, message] of Object.entries(sends)) {
    const [anonymous, forbidden, limited] = await Promise.all(
      [gated.api, rival, shop].map((caller) => rpc(caller, 'a', method, { message })),
    );
    t.strictSame([anonymous.status, forbidden.status, limited.status], [401, 403, 429], method);
    t.equal(anonymous.headers.get('www-authenticate'), 'Bearer');
    t.ok(limited.headers.has('retry-after'));
    t.has(limited.body, { id: 7, error: { code: -32000, data: [{ reason: 'QUOTA_EXCEEDED' }] } });
  }

  const subscribe = () => shop.sse(`${pathOf('a')}tasks/${id}:subscribe`);
  const first = await subscribe();
  t.equal((await subscribe()).response.statusCode, 429);
  first.close();
  const second = await eventually(async () => {
    const stream = await subscribe();
    return stream.response.statusCode === 200 && stream;
  }, 'the hang-up to free the connection');

  const blocked = gated.operator.request('POST', `${pathOf('a')}message:send?tenant=acme`, {
    message: message('more', { taskId: id }),
  });
  await eventually(() => second.messages.length === 2);
  await server.close();
  const { status, headers } = await blocked;
  t.strictSame([status, headers.has('retry-after')], [503, true]);
  await eventually(() => second.isEnded);
  t.match(second.messages.at(-1), { event: 'error', data: /UNAVAILABLE/ });
});
