import { text as textOf } from 'node:stream/consumers';
import { JsonNumber, progress } from 'actormesh/agent';
import t from 'tap';
import { EGRESS, listen, register } from '../../../agents/bridge/upstreams.js';
import { curlAgent, send, startAgent } from '../../../agents/support.js';
import { run, start } from '../../../cli/support.js';
import { ADMIN_TOKEN } from '../../../support/api.js';
import { startMesh } from '../../../support/mesh.js';
import { eventually } from '../../../support/wait.js';
import { open, stockAgent } from '../../eventmesh/session-support.js';

// Requests are written as text, and answers read as text: JSON.parse would hide each fault.

const DATA =
  '{"userId":1746714878034235397,"all":[1.10,1e400,-0,1E+2,7],"__proto__":{"constructor":2.50}}';
const META = '{"__proto__":9007199254740993}';
const PARTS = `[{"data":${DATA},"metadata":${META}}]`;
const PARTS_V03 = `[{"kind":"data","data":${DATA},"metadata":${META}}]`;

const { api } = await startMesh(t, { workers: 1, ...EGRESS });
await startAgent(t, api, 'echo', ({ data }) => data, { exactNumbers: true });

const countIn = (text, piece) => text.split(piece).length - 1;
const get = async (path, from = api) => (await from.request('GET', path)).text;
const ask = (agent, message, from = api) =>
  from.request('POST', '/a2a/tasks', `{"targetAgent":"${agent}","message":${message},"sync":true}`);
const rpc = (agent, method, params, id = '1') =>
  api.request(
    'POST',
    `/a2a/agents/${agent}`,
    `{"jsonrpc":"2.0","id":${id},"method":"${method}","params":${params}}`,
  );
const message = (parts = PARTS, role = 'ROLE_USER') =>
  `{"messageId":"${crypto.randomUUID()}","role":"${role}","parts":${parts},"metadata":${META}}`;

t.test('an agent with curl gets the numbers, and its caller those of the answer', async (t) => {
  await curlAgent(api, 'curl');
  const sending = `{"targetAgent":"curl","message":${DATA},"deadlineMs":6e4}`;
  const { taskId } = await api.ok('POST', '/a2a/tasks', sending);
  const path = `/a2a/tasks/${taskId}`;
  t.match(await get('/events/poll?clientId=curl&timeoutMs=10000'), `"data":${DATA}}`);
  t.match((await api.request('POST', `${path}/take`, '{"taskEpoch":1.0}')).text, DATA);
  await api.ok('POST', `${path}/reply`, '{"taskEpoch":1,"state":"working","data":0.50}');
  await api.ok('POST', `${path}/reply`, `{"taskEpoch":1,"state":"completed","data":${DATA}}`);

  for (const route of [path, `${path}/wait`, `${path}/stream`])
    t.match(await get(route), `"output":${DATA}`, route);
  const updates = await get(`${path}/stream?lastEventId=0`);
  t.match(updates, '"data":0.50}');
  t.match(updates, `"data":${DATA}`);
  t.equal(countIn(await get(`/admin/tasks/${taskId}`, api.as(ADMIN_TOKEN)), DATA), 2);
});

t.test('a number is not taken for an object or a text, and too many are refused', async (t) => {
  for (const parts of ['[{"text":1.10}]', '[{"data":1,"metadata":1.10}]', '[1.10]']) {
    const { body } = await rpc('echo', 'SendMessage', `{"message":${message(parts)}}`);
    t.equal(body.error.code, -32602, parts);
  }
  t.equal((await ask('echo', '[1.10,]')).status, 400);
  t.equal((await ask('echo', `${'['.repeat(50_000)}1.0${']'.repeat(50_000)}`)).status, 400);
  t.equal((await ask('echo', `[${'-0,'.repeat(500_001)}0]`)).body.code, 'BODY_TOO_LARGE');
});

t.test('two messages that differ only past 2^53 are not taken for a retry', async (t) => {
  const sendId = (id) =>
    api.request('POST', '/a2a/tasks', `{"targetAgent":"echo","messageId":"m","message":${id}}`);
  t.equal((await sendId('9007199254740992')).status, 202);
  t.equal((await sendId('9007199254740993')).body.code, 'TASK_CONFLICT');
});

t.test('A2A 1.0, over JSON-RPC and REST', async (t) => {
  const params = () => `{"message":${message()},"configuration":{"historyLength":5.0}}`;
  const sent = await rpc('echo', 'SendMessage', params(), '9007199254740993');
  t.match(sent.text, '"id":9007199254740993,');
  const base = '/a2a/agents/echo';
  const { id } = sent.body.result.task;
  for (const { text } of [
    sent,
    await rpc('echo', 'SendStreamingMessage', params()),
    await rpc('echo', 'GetTask', `{"id":"${id}"}`),
    await api.request('POST', `${base}/message:send`, params()),
    await api.request('POST', `${base}/message:stream`, params()),
    await api.request('GET', `${base}/tasks?includeArtifacts=true&pageSize=1`),
  ])
    t.strictSame([countIn(text, DATA), countIn(text, META)], [2, 2]);
});

t.test('A2A 0.3', async (t) => {
  for (const method of ['message/send', 'message/stream']) {
    const { text } = await rpc('echo', method, `{"message":${message(PARTS_V03, 'user')}}`);
    t.strictSame([countIn(text, DATA), countIn(text, META)], [2, 2], method);
  }
  const { taskId } = (await ask('echo', '1e400')).body;
  const { text } = await rpc('echo', 'tasks/get', `{"id":"${taskId}"}`);
  t.match(text, '"data":{"value":1e400},"metadata":{"data_part_compat":true}');
});

t.test('push notifications of both versions', async (t) => {
  const bodies = { '/new': '', '/old': '' };
  const { origin } = await listen(t, async (request, response) => {
    const body = await textOf(request);
    bodies[request.url] += body;
    response.end();
  });
  const push = `{"taskPushNotificationConfig":{"url":"${origin}/new"}}`;
  await rpc('echo', 'SendMessage', `{"message":${message()},"configuration":${push}}`);
  const pushV03 = `{"pushNotificationConfig":{"url":"${origin}/old"}}`;
  const v03 = message(PARTS_V03, 'user');
  await rpc('echo', 'message/send', `{"message":${v03},"configuration":${pushV03}}`);
  await eventually(() => Object.values(bodies).every((text) => /completed/i.test(text)));
  t.match(bodies['/new'], `"parts":[{"data":${DATA}}]`);
  t.match(bodies['/old'], `"parts":[{"kind":"data","data":${DATA}}]`);
});

t.test('MCP, in both of its protocols', async (t) => {
  const version = '2026-07-28';
  const modern = {
    headers: {
      'mcp-protocol-version': version,
      'mcp-method': 'tools/call',
      'mcp-name': 'ask_echo',
    },
    meta: {
      'io.modelcontextprotocol/protocolVersion': version,
      'io.modelcontextprotocol/clientCapabilities': {},
    },
  };
  for (const { headers, meta = {} } of [{}, modern]) {
    const given = `{"message":"","data":${DATA},"waitMs":1e4}`;
    const params = `{"name":"ask_echo","arguments":${given},"_meta":${JSON.stringify(meta)}}`;
    const { text } = await api.request(
      'POST',
      '/mcp',
      `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":${params}}`,
      { headers: { accept: 'application/json, text/event-stream', ...headers } },
    );
    t.match(text, `"output":${DATA}`);
    t.match(text, `"text":${JSON.stringify(DATA)}`);
  }
});

for (const [name, protocolBinding, protocolVersion, streaming] of [
  ['rpc', 'JSONRPC', '1.0', true],
  ['rest', 'HTTP+JSON', '1.0', true],
  ['blocking', 'JSONRPC', '1.0', false],
  ['old', 'JSONRPC', '0.3', true],
]) {
  t.test(`the bridge to a server of the kind ${name}`, async (t) => {
    // The server is our own A2A face of the agent that echoes.
    const url = `${api.url}/a2a/agents/echo`;
    const card = {
      ...{ name, capabilities: { streaming } },
      supportedInterfaces: [{ url, protocolBinding, protocolVersion }],
    };
    const { origin } = await listen(t, (_, response) => response.end(JSON.stringify(card)));
    await register(api, name, origin);
    t.match((await ask(name, DATA)).text, `"output":${DATA}`);
    t.match((await ask(name, '1.10')).text, '"output":1.10,');
    await rpc(name, 'SendMessage', `{"message":${message('[{"data":null}]')}}`);
    t.match(await get('/a2a/agents/echo/tasks?pageSize=1'), '"parts":[{"data":null');
  });

  t.test(`data that is null comes back from a server of the kind ${name}`, async (t) => {
    const agent = await curlAgent(api, `null-${name}`);
    const url = `${api.url}/a2a/agents/null-${name}`;
    const card = {
      ...{ name, capabilities: { streaming } },
      supportedInterfaces: [{ url, protocolBinding, protocolVersion }],
    };
    const { origin } = await listen(t, (_, response) => response.end(JSON.stringify(card)));
    await register(api, `to-null-${name}`, origin);
    const answer = rpc(`to-null-${name}`, 'SendMessage', `{"message":${message()}}`);
    const { taskid } = await agent.next();
    const updates = [{ artifact: { artifactId: 'a', parts: [{ data: null }] } }];
    await api.ok('POST', `/a2a/tasks/${taskid}/reply`, {
      taskEpoch: 1,
      state: 'completed',
      updates,
    });
    const { status, artifacts } = (await answer).body.result.task;
    t.equal(status.state, 'TASK_STATE_COMPLETED');
    t.strictSame(artifacts[0].parts, [{ data: null }]);
  });
}

t.test('an answer that is published, as EventMesh agents do', async (t) => {
  const agent = await curlAgent(api, 'publisher');
  const id = await send(api, 'publisher');
  await agent.next();
  await api.publish(
    `a2a/v1/gateway/response/actormesh/${id}`,
    `{"specversion":"1.0","id":"a","source":"s","type":"t","data":${DATA}}`,
  );
  t.match(await get(`/a2a/tasks/${id}/wait`), `"output":${DATA}`);
});

t.test("the meta of a session's chunks", async (t) => {
  const agent = await stockAgent(api, 'talker');
  const { sessionId } = await open(api);
  const answer = api.request('POST', `/session/stream/${sessionId}`, { prompt: 'hi' });
  await (await agent.next()).say('', { done: true, meta: DATA });
  t.match((await answer).text, `"meta":${DATA}`);
  await api.ok('POST', `/session/publish/${sessionId}`, `{"seq":0.0,"done":true,"meta":${DATA}}`);
  t.match(await get(`/session/subscribe/${sessionId}`), `"meta":${DATA}`);
});

t.test('a handler gets and gives a bigint, also through ask', async (t) => {
  await startAgent(t, api, 'next', async function* ({ data, ask }) {
    yield progress([data.userId, data.all[1]]);
    return [await ask('echo', data.userId + 1n), new JsonNumber('19.90'), data.all[0]];
  });
  const { text, body } = await ask('next', DATA);
  t.match(text, '"output":[1746714878034235398,19.90,1.1]');
  t.match(
    await get(`/a2a/tasks/${body.taskId}/stream?lastEventId=0`),
    '[1746714878034235397,1e400]',
  );
});

t.test('an executor of the SDK gets and gives them', async (t) => {
  const seen = [];
  await startAgent(t, api, 'executor', {
    async execute({ userMessage }, bus) {
      seen.push(userMessage.parts[0].content.value);
      bus.publish({ kind: 'message', data: userMessage });
    },
  });
  t.match((await ask('executor', '[9007199254740993,1e400]')).text, '[9007199254740993,1e400]');
  t.strictSame(seen[0].map(String), ['9007199254740993', '1e400']);
});

t.test('the commands agent and ask', async (t) => {
  const env = { ACTORMESH_URL: api.url };
  const agent = start(t, ['agent', 'cat', '--', 'cat'], { env });
  await eventually(() => agent.stdout === 'agent cat is ready\n');
  t.equal((await ask('cat', DATA)).body.output, DATA);

  await curlAgent(api, 'asked');
  const asking = run(['ask', 'asked', 'hello'], { env });
  const [{ event }] = await api.receive('asked', 1);
  const answer = `{"taskEpoch":1,"state":"completed","data":${DATA}}`;
  await api.ok('POST', `/a2a/tasks/${event.taskid}/reply`, answer);
  t.equal((await asking).stdout, `${DATA}\n`);
});

t.test('after a restart', async (t) => {
  const first = await startMesh(t, { workers: 1 });
  await first.api.ok('POST', '/a2a/agent-card', { name: 'late' });
  const sending = `{"targetAgent":"late","message":${DATA}}`;
  const { taskId } = await first.api.ok('POST', '/a2a/tasks', sending);
  await first.server.close();
  const { api } = await startMesh(t, { workers: 1, data: first.data });
  const agent = await startAgent(t, api, 'late', ({ data }) => data, { exactNumbers: true });
  t.match(await get(`/a2a/tasks/${taskId}/wait`, api), `"output":${DATA}`);
  await agent.stop();
});
