import t from 'tap';
import { allow, startGated } from '../../security/gate/support.js';
import { startMesh } from '../../support/mesh.js';
import { eventually } from '../../support/wait.js';
import { curlAgent, inboxOf, send, show, stream, wait } from '../support.js';
import { cardWhen, EGRESS, listen, register, startUpstream } from './upstreams.js';

// The SDK's servers report each refusal here, the probe's too.
t.capture(console, 'error');

const { api } = await startMesh(t, EGRESS);
const ask = async (agent, text, fields) => wait(api, await send(api, agent, text, fields));
const hasOutput = (api, id, output) =>
  eventually(async () => (await show(api, id)).output === output, `the output ${output}`);
const chunksOf = async (t, api, id) =>
  (await (await stream(t, api, id, '0')).ended()).flatMap(([, data]) => data ?? []);

for (const [name, options] of Object.entries({
  rpc: {},
  rest: { binding: 'HTTP+JSON' },
  old: { version: '0.3' },
})) {
  t.test(`a server of the kind ${name}`, async (t) => {
    const upstream = await startUpstream(t, options);
    await register(api, name, upstream.url);
    const lastCall = () => upstream.calls.at(-1);

    const streamed = await ask(name, 'a b c');
    t.has(streamed, { state: 'COMPLETED', output: 'abc', taskEpoch: 1 });
    t.strictSame(await chunksOf(t, api, streamed.taskId), ['a', 'b', 'c']);
    t.has(await ask(name, 'fail'), { state: 'FAILED', error: 'as asked' });

    const { taskId, ...asking } = await ask(name, 'ask');
    t.has(asking, { state: 'INPUT_REQUIRED', data: 'which?' });
    const first = lastCall();
    t.has(await ask(name, 'this one', { taskId }), { state: 'COMPLETED', output: 'thisone' });
    t.strictSame(lastCall(), { ...first, text: 'this one' }, 'a later turn continues its task');

    const held = await send(api, name, 'x wait');
    await hasOutput(api, held, 'x');
    await api.ok('DELETE', `/a2a/tasks/${held}`);
    await eventually(() => upstream.isCancelled(lastCall().taskId));

    const calls = upstream.calls.length;
    const cut = await send(api, name, '1 2 wait 3 4');
    await hasOutput(api, cut, '12');
    upstream.cut();
    upstream.proceed();
    t.equal((await chunksOf(t, api, cut)).join(''), '1234', 'a broken stream is read to its end');
    t.equal(upstream.calls.length, calls + 1);
  });
}

t.test(
  'its own URL has another path, and its card is only there or only at the origin',
  async (t) => {
    const path = '/teams/blue/worker';
    for (const [at, cardAt] of [
      `${path}/.well-known/agent-card.json`,
      '/.well-known/agent-card.json',
      `${path}/.well-known/agent.json`,
    ].entries()) {
      const upstream = await startUpstream(t, { path, cardAt });
      await register(api, `renamed${at}`, upstream.url + (at === 2 ? '/' : ''));
      t.has(await ask(`renamed${at}`, 'hi'), { state: 'COMPLETED', output: 'hi' }, cardAt);
    }
  },
);

t.test('a server that does not stream gets a blocking send', async (t) => {
  for (const version of ['1.0', '0.3']) {
    const name = `blocking${version}`;
    await register(api, name, (await startUpstream(t, { version, streaming: false })).url);
    const { taskId } = await ask(name, 'a ask');
    t.has(await ask(name, 'ask', { taskId }), { state: 'INPUT_REQUIRED', data: 'which?' });
    t.has(await ask(name, 'b c', { taskId }), { state: 'COMPLETED', output: 'bc' });
  }
});

t.test('what it says of itself, its conversations, and a cancel between turns', async (t) => {
  const upstream = await startUpstream(t);
  await register(api, 'described', upstream.url, { description: 'Ours' });
  t.has(await cardWhen(api, 'described', ({ skills }) => skills), {
    ...{ name: 'described', description: 'Ours', status: 'online' },
    ...{ skills: [{ id: 'repeat' }], defaultOutputModes: ['text/x-words'] },
  });

  for (const contextId of ['one', 'one', 'two']) await ask('described', 'hi', { contextId });
  const [first, second, third] = upstream.calls.map(({ contextId }) => contextId);
  t.equal(first, second);
  t.not(first, third);

  await api.ok('DELETE', `/a2a/tasks/${(await ask('described', 'ask')).taskId}`);
  await eventually(() => upstream.isCancelled(upstream.calls.at(-1).taskId));
});

t.test('a cancel that comes before the server has named its task is passed on', async (t) => {
  const upstream = await startUpstream(t);
  await register(api, 'slow', upstream.url);
  const id = await send(api, 'slow', 'hesitate hang');
  const { taskId } = await eventually(() => upstream.calls[0]);
  await api.ok('DELETE', `/a2a/tasks/${id}`);
  upstream.proceed();
  await eventually(() => upstream.isCancelled(taskId).catch(() => false));
});

t.test('a server that is down costs no attempt and no lease', async (t) => {
  const upstream = await startUpstream(t);
  upstream.setDown(true);
  await register(api, 'down', upstream.url, { mesh: { leaseMs: 2000 } });
  const id = await send(api, 'down', 'late');
  t.has(await cardWhen(api, 'down', ({ outage }) => outage), {
    status: 'offline',
    outage: 'it answered 503',
  });
  upstream.setDown(false);
  t.has(await wait(api, id), { output: 'late', taskEpoch: 1 });

  upstream.setDown(true);
  const taken = await send(api, 'down', 'later');
  await cardWhen(api, 'down', ({ status }) => status === 'offline');
  const waiting = await api.ok('GET', `/a2a/tasks/${taken}/wait?timeout=2200`);
  t.has(waiting, { state: 'SUBMITTED', taskEpoch: 1 }, 'it is held past its lease');
  upstream.setDown(false);
  t.has(await wait(api, taken), { output: 'later', taskEpoch: 1 });
});

t.test('the headers go only to the registered origin', async (t) => {
  const called = await startUpstream(t);
  const front = await startUpstream(t, { callUrl: called.url });
  const headers = { authorization: 'Bearer secret', host: 'elsewhere' };
  await register(api, 'split', front.url, { mesh: { headers } });
  t.has(await ask('split', 'hi'), { output: 'hi' });
  const seenBy = ({ requests }, name) => [...new Set(requests.map((each) => each.headers[name]))];
  t.strictSame(seenBy(front, 'authorization'), ['Bearer secret']);
  t.strictSame(seenBy(front, 'host'), [new URL(front.origin).host]);
  t.strictSame(seenBy(called, 'authorization'), [undefined]);

  front.requests.length = 0;
  await register(api, 'split', `${front.url}?moved`);
  await eventually(() => front.requests.length > 0);
  t.strictSame(seenBy(front, 'authorization'), ['Bearer secret'], 'where they stay if left out');
  await register(api, 'split', called.url);
  t.has(await ask('split', 'hi'), { output: 'hi' });
  t.strictSame(seenBy(called, 'authorization'), [undefined]);
});

t.test('the guard holds for the URLs in a card, and no redirect is followed', async (t) => {
  const barred = await startUpstream(t);
  const front = await startUpstream(t, { callUrl: barred.url });
  const moved = await listen(t, (_, response) =>
    response.writeHead(307, { location: `${front.origin}/.well-known/agent-card.json` }).end(),
  );
  const endless = await listen(t, (_, response) => response.end(' '.repeat(2 * 1024 * 1024)));
  const gone = await listen(t, () => {});
  const egressAllow = [front, moved, endless].map(({ origin }) => new URL(origin).host);
  const { api } = await startMesh(t, { workers: 1, security: { gate: { egressAllow } } });
  await t.rejects(register(api, 'direct', gone.origin), { status: 400 });
  for (const [name, url, outage] of [
    ['named', front.url, /not a public host/],
    ['moved', moved.origin, /no redirect/],
    ['endless', endless.origin, /longer than/],
  ]) {
    await register(api, name, url);
    t.match(await cardWhen(api, name, (card) => card.outage), { status: 'offline', outage });
  }
  t.strictSame(barred.requests, []);
});

t.test('a send that is refused, or never answered, fails its task', async (t) => {
  let sends = 0;
  let answer;
  const called = await listen(t, ({ headers, socket }, response) => {
    if (headers.accept !== 'text/event-stream') return response.writeHead(404).end();
    sends += 1;
    answer(response.setHeader('connection', 'close'), socket);
  });
  await register(api, 'odd', (await startUpstream(t, { callUrl: called.origin })).url);
  answer = (response) => response.writeHead(401).end('the token was secret');
  t.match(await ask('odd', 'hi'), { state: 'FAILED', error: /answered 401; check mesh.headers$/ });
  answer = (response) => response.writeHead(502).end();
  t.match(await ask('odd', 'hi'), { state: 'FAILED', error: /answered 502$/ });
  t.equal(sends, 4);
});

t.test("a forged dispatch does not reach another agent's task", async (t) => {
  const upstream = await startUpstream(t);
  await register(api, 'greedy', upstream.url);
  await curlAgent(api, 'victim');
  const taskid = await send(api, 'victim', 'private');
  const forged = { specversion: '1.0', id: '1', source: 's', type: 't', taskid, taskepoch: 1 };
  await api.publish(inboxOf('greedy'), forged);
  await ask('greedy', 'own');
  t.strictSame(
    upstream.calls.map(({ text }) => text),
    ['own'],
  );
});

t.test('a card that loses its URL, or is deleted, hands its tasks back', async (t) => {
  const upstream = await startUpstream(t);
  for (const end of [
    (name) => register(api, name),
    (name) => api.ok('DELETE', `/a2a/agent-card?agent=${name}`),
  ]) {
    const name = `leaving${upstream.calls.length}`;
    await register(api, name, upstream.url);
    const id = await send(api, name, 'x wait');
    await hasOutput(api, id, 'x');
    await end(name);
    t.has(await (await curlAgent(api, name)).next(), { taskid: id, taskepoch: 2 });
    await eventually(() => upstream.requests.every(({ res }) => res.closed));
  }
});

t.test('the calls rest on the right of whoever registered the URL', async (t) => {
  const upstream = await startUpstream(t);
  const acl = [allow('shop', '*'), allow('billing', '*')];
  const { shop, billing, operator } = await startGated(t, { ...EGRESS.security.gate, acl });
  for (const [owner, name] of [
    [shop, 'barred'],
    [billing, 'allowed'],
  ]) {
    await register(owner, name, upstream.url);
    t.has(await wait(billing, await send(billing, name, 'first')), { output: 'first' });
  }
  await operator.ok('PUT', '/admin/gate', { acl: acl.slice(1) });
  const id = await send(billing, 'barred', 'second');
  await wait(billing, await send(billing, 'allowed', 'third'));
  t.has(await show(billing, id), { state: 'SUBMITTED' });
  t.notOk(upstream.calls.some(({ text }) => text === 'second'));
});

t.test('after a restart the task is read, not sent again', async (t) => {
  const upstream = await startUpstream(t);
  const first = await startMesh(t, { ...EGRESS, workers: 1 });
  await register(first.api, 'lasting', upstream.url, { mesh: { leaseMs: 600_000 } });
  const id = await send(first.api, 'lasting', '1 2 wait 3 4 5');
  const quiet = await send(first.api, 'lasting', 'all wait');
  await Promise.all([hasOutput(first.api, id, '12'), hasOutput(first.api, quiet, 'all')]);
  await first.server.close();
  upstream.proceed();

  const { api } = await startMesh(t, { ...EGRESS, workers: 1, data: first.data });
  t.equal((await chunksOf(t, api, id)).join(''), '12345');
  t.has(await show(api, id), { state: 'COMPLETED', output: '12345', taskEpoch: 2 });
  t.has(await wait(api, quiet), { state: 'COMPLETED', output: 'all' });
  t.equal(upstream.calls.length, 2);
  t.strictSame(
    first.logs.filter(({ level }) => level >= 40),
    [],
  );
});
