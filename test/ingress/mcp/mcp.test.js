import { once } from 'node:events';
import { request } from 'node:http';
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { askForInput, progress } from 'actormesh/agent';
import t from 'tap';
import { deferred } from '../../../dist/src/lib/async.js';
import { curlAgent, inboxOf, reply, show, startAgent } from '../../agents/support.js';
import { allow, READ_ONLY_TOKEN, startGated } from '../../security/gate/support.js';
import { startMesh } from '../../support/mesh.js';
import { eventually } from '../../support/wait.js';

const ERAS = { '2025-11-25': {}, '2026-07-28': { versionNegotiation: { mode: 'auto' } } };
const LISTED = 'https://app.example.com';

async function connect(t, { url, headers }, options, query = '') {
  const client = new Client({ name: 'test', version: '1' }, options);
  const endpoint = new URL(`${url}/mcp${query}`);
  await client.connect(new StreamableHTTPClientTransport(endpoint, { requestInit: { headers } }));
  t.teardown(() => client.close());
  return {
    client,
    call: (name, given, options) => client.callTool({ name, arguments: given }, options),
    names: async () => (await client.listTools()).tools.map(({ name }) => name),
  };
}
const textsOf = ({ content }) => content.map(({ text }) => text);

const { api } = await startMesh(t, {
  workers: 1,
  security: { gate: { allowedOrigins: [LISTED], allowedHosts: ['app.example.com'] } },
});
const manual = await curlAgent(api, 'manual');
const card = { description: 'Books', skills: [{ id: 'fly', description: 'Finds flights' }] };
await startAgent(
  t,
  api,
  'travel',
  ({ turn, text, data }) => {
    if (text === 'fail') throw new Error('no seats');
    return data ?? (turn === 1 ? askForInput('Where to?') : `Booked ${text}`);
  },
  { card },
);

for (const [era, options] of Object.entries(ERAS)) {
  t.test(`the official client on ${era}`, async (t) => {
    const { client, call } = await connect(t, api, options);
    t.equal(client.getNegotiatedProtocolVersion(), era);
    const { tools } = await client.listTools();
    t.match(
      tools.find(({ title }) => title === 'travel'),
      {
        name: 'ask_travel',
        description: 'Books\n- fly: Finds flights',
        inputSchema: { required: ['message'] },
      },
    );
    t.notMatch(JSON.stringify(tools), /"pattern"/);

    await t.test('progress comes while the task runs, and the answer whole', async (t) => {
      const [begun, heard] = [deferred(), deferred()];
      await startAgent(t, api, 'slow', async function* () {
        await begun.promise;
        yield progress('thinking');
        yield 'one ';
        await heard.promise;
        yield 'two';
      });
      const seen = [];
      function onprogress(each) {
        seen.push(each);
        begun.resolve();
        if (each.message === 'one ') heard.resolve();
      }
      const result = await call('ask_slow', { message: 'go' }, { onprogress });
      t.strictSame(textsOf(result), ['one two']);
      t.has(result, {
        isError: false,
        structuredContent: { state: 'completed', output: 'one two' },
      });
      t.match(seen[0].message, result.structuredContent.taskId);
      t.ok(seen.some(({ message }) => message === 'thinking'));
      t.ok(seen.every((each, index) => index === 0 || each.progress > seen[index - 1].progress));
    });

    await t.test('a question is answered in a second call', async (t) => {
      const asked = await call('ask_travel', { message: 'a trip', contextId: 'c' });
      const { taskId } = asked.structuredContent;
      t.has(asked, {
        isError: false,
        structuredContent: { state: 'input-required', contextId: 'c' },
      });
      t.match(textsOf(asked), ['Where to?', taskId]);
      t.strictSame(textsOf(await call('ask_travel', { message: 'Oslo', taskId })), ['Booked Oslo']);
      const echoed = await call('ask_travel', { message: '', data: { seats: 2 } });
      t.strictSame(echoed.structuredContent.output, { seats: 2 });
    });

    await t.test('a long task is handed back, and is got or cancelled later', async (t) => {
      const early = await call('ask_manual', { message: 'x', waitMs: 20 });
      const { taskId, state } = early.structuredContent;
      t.equal(state, 'submitted');
      t.match(textsOf(early), [new RegExp(`get_task.*${taskId}`)]);
      const getting = call('get_task', { taskId });
      const parts = [
        { raw: '-_8', mediaType: 'image/png' },
        { raw: 'AA==' },
        { url: 'https://example.com/a.pdf', filename: 'a.pdf' },
      ];
      const updates = [{ artifact: { artifactId: 'files', parts } }];
      await reply(api, await manual.next(), 'completed', undefined, { updates });
      t.has((await getting).content, [
        { type: 'image', data: '+/8=', mimeType: 'image/png' },
        { type: 'resource', resource: { blob: 'AA==' } },
        { type: 'resource_link', uri: 'https://example.com/a.pdf', name: 'a.pdf' },
      ]);
      t.match(await call('cancel_task', { taskId }), {
        isError: true,
        content: [{ text: /^TASK_FINISHED/ }],
      });
    });

    await t.test('a task outlives its call, and a repeat finds it', async (t) => {
      const given = { message: 'x', messageId: era };
      const hangUp = new AbortController();
      const calling = call('ask_manual', given, { signal: hangUp.signal });
      const { taskid: taskId } = await manual.next();
      hangUp.abort();
      await t.rejects(calling);
      t.has((await call('ask_manual', { ...given, waitMs: 0 })).structuredContent, {
        taskId,
        state: 'submitted',
      });
      const cancelled = { structuredContent: { state: 'canceled' } };
      t.has(await call('cancel_task', { taskId }), { ...cancelled, isError: false });
      t.has(await call('get_task', { taskId }), { ...cancelled, isError: true });
    });

    await t.test('failures and bad arguments are told to the model', async (t) => {
      for (const [name, given, text] of [
        ['ask_travel', { message: 'fail' }, 'no seats'],
        ['ask_travel', {}, 'message'],
        ['ask_travel', { message: 'x', contextId: 'a\nb' }, 'control characters'],
        ['get_task', { taskId: 'none' }, 'TASK_NOT_FOUND'],
      ])
        t.match(await call(name, given), { isError: true, content: [{ text }] });
      await t.rejects(call('ask_nobody', { message: 'x' }), /not found/);
    });
  });
}

t.test('names that are alike get tools of their own, which any model accepts', async (t) => {
  const long = 'x'.repeat(127);
  const agents = ['a.b', 'a_b', 'a._', 'a_.', 'get_task', `${long}1`, `${long}2`];
  for (const name of agents) await api.ok('POST', '/a2a/agent-card', { name });
  const { client, call } = await connect(t, api);
  const { tools } = await client.listTools();
  for (const agent of agents) {
    const { name } = tools.find(({ title }) => title === agent);
    t.match(name, /^[\w-]{1,64}$/);
    const { taskId } = (await call(name, { message: 'x', waitMs: 0 })).structuredContent;
    t.equal((await show(api, taskId)).targetAgent, agent);
  }
});

t.test('an open mesh answers only under its own names, and only to POST', async (t) => {
  async function post(headers, body = '{"jsonrpc":"2.0","id":1,"method":"ping"}') {
    const accept = 'application/json, text/event-stream';
    const sent = request(`${api.url}/mcp`, { method: 'POST', headers: { accept, ...headers } });
    const [response] = await once(sent.end(body), 'response');
    return response.resume();
  }
  for (const [status, headers] of [
    [200, {}],
    [200, { host: 'localhost:1', origin: 'http://localhost:1' }],
    [200, { host: 'app.example.com' }],
    [403, { host: 'evil.example' }],
    [403, { host: 'evil.example', origin: 'http://evil.example' }],
    [403, { origin: 'http://evil.example', 'sec-fetch-site': 'same-origin' }],
    [403, { origin: 'http://evil.example' }],
  ])
    t.equal((await post(headers)).statusCode, status, JSON.stringify(headers));
  t.equal((await post({ origin: LISTED })).headers['access-control-allow-origin'], LISTED);
  for (const body of ['{oops', '[]', '{}', '']) t.equal((await post({}, body)).statusCode, 400);
  t.equal((await api.request('GET', '/mcp')).status, 405);
});

t.test('behind a gate', async (t) => {
  const acl = [
    allow('shop', inboxOf('pay'), 'A2A'),
    allow('billing', inboxOf('*'), 'SUBSCRIBE'),
    allow('billing', inboxOf('*'), 'A2A'),
  ];
  const { server, api, shop, billing, rival, operator } = await startGated(t, { acl });
  await curlAgent(billing, 'hidden');
  await operator.ok('POST', '/a2a/agent-card?tenant=acme', { name: 'pay' });
  const own = ['get_task', 'cancel_task'];

  for (const options of Object.values(ERAS)) {
    await t.rejects(connect(t, api, options), 'nobody gets in without a credential');
    const { call, names } = await connect(t, shop, options);
    t.strictSame(await names(), ['ask_pay', ...own]);
    await t.rejects(call('ask_hidden', { message: 'x' }), /not found/);
    const { taskId } = (await call('ask_pay', { message: 'x', waitMs: 0 })).structuredContent;

    t.strictSame(await (await connect(t, rival, options)).names(), own);
    const other = await connect(t, billing, options);
    for (const name of own)
      t.match(textsOf(await other.call(name, { taskId })), [/TASK_NOT_FOUND/]);

    const viewer = await connect(t, api.as(READ_ONLY_TOKEN), options, '?tenant=acme');
    t.has(await viewer.call('get_task', { taskId, waitMs: 0 }), { isError: false });
    t.match(textsOf(await viewer.call('cancel_task', { taskId })), [/FORBIDDEN/]);
    t.match(textsOf(await viewer.call('ask_pay', { message: 'x' })), [/FORBIDDEN/]);
  }

  let waiting = 0;
  const calls = [];
  for (const options of Object.values(ERAS)) {
    const { call } = await connect(t, shop, options);
    calls.push(call('ask_pay', { message: 'x' }, { onprogress: () => waiting++ }));
  }
  await eventually(() => waiting === 2);
  await server.close();
  for (const { structuredContent } of await Promise.all(calls))
    t.match(structuredContent, { state: 'submitted', next: /get_task/ }, 'a stop hands it back');
});
