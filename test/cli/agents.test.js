import { once } from 'node:events';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { askForInput, progress } from 'actormesh/agent';
import t from 'tap';
import { curlAgent, reply, send, show, startAgent, wait } from '../agents/support.js';
import { startGated } from '../security/gate/support.js';
import { scratchFolder } from '../support/folders.js';
import { eventually } from '../support/wait.js';
import {
  AS_TERMINAL,
  closedUrl,
  failsWith,
  run,
  scratchFile,
  sendJson,
  start,
  startStub,
} from './support.js';

const { server, shop: api, operator } = await startGated(t);
const token = 'shop-secret';
const env = { ACTORMESH_URL: server.url, ACTORMESH_TOKEN: token };
const ask = (args, options) => run(['ask', ...args], { env, ...options });
const outputOf = (id) => eventually(async () => (await show(api, id)).output, 'some output');

/** Its first line of input says what it should do. */
const PROGRAM = `
read -r what rest
case $what in
  split) printf 'a\\342\\202'; until [ -e "$rest" ]; do sleep 0.02; done; printf '\\254b' ;;
  fail) printf partial; yes noise | head -n 2000 >&2; echo 'the cause' >&2; exit 3 ;;
  stubborn) trap '' TERM; sleep 60 & echo $!; wait ;;
  hang) sleep 60 & echo $!; wait ;;
  env) env ;;
  lines) i=0; while [ $i -lt 30000 ]; do echo $i; i=$((i + 1)); done ;;
  flood) exec yes ;;
  *) printf '%s|%s %s' "$1" "$what" "$rest" ;;
esac`;

async function startProgram(t, name, more = {}) {
  const args = ['agent', name, '--', 'sh', scratchFile('program.sh', PROGRAM), '--url $HOME'];
  const agent = start(t, args, { env: { ...env, ...more } });
  await eventually(() => agent.stdout === `agent ${name} is ready\n`, 'the agent to be ready');
  return agent;
}

/** An orphan that nobody reaps stays as a zombie. */
function isAlive(pid) {
  try {
    process.kill(pid, 0);
    return !existsSync('/proc/self') || !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, 'utf8'));
  } catch {
    return false;
  }
}

t.test('agent', async (t) => {
  const secrets = { ACTORMESH_SECURITY_GATE_ADMIN_TOKEN: 'admin-secret', COPY: token, OWN: 'kept' };
  const agent = await startProgram(t, 'sh', secrets);
  const answer = async (message) => wait(api, await send(api, 'sh', message));

  t.equal((await answer('$(id); `id`')).output, '--url $HOME|$(id); `id`', 'no shell reads either');
  t.equal((await answer({ a: 1 })).output, '--url $HOME|{"a":1} ');
  t.has(await answer(`unread\n${'x'.repeat(500_000)}`), { state: 'COMPLETED' });
  t.equal((await answer('lines')).output.split('\n').length, 30_001);
  t.match(await answer('flood'), { state: 'FAILED', error: /maxBytes|too large/ });
  t.match(await answer('fail'), {
    state: 'FAILED',
    output: 'partial',
    error: /^the program exited with status 3: [a-z\n]{700,}the cause$/,
  });
  const { output, taskId } = await answer('env');
  t.notMatch(output, /secret/);
  for (const line of ['OWN=kept', `ACTORMESH_TASK_ID=${taskId}`]) t.match(output, line);

  const stubborn = await send(api, 'sh', 'stubborn');
  const pid = Number(await outputOf(stubborn));
  t.ok(isAlive(pid));
  await api.ok('DELETE', `/a2a/tasks/${stubborn}`);
  await eventually(() => !isAlive(pid), 'a cancel to end what the program has started');

  const flag = join(scratchFolder(), 'go');
  const split = await send(api, 'sh', `split ${flag}`);
  t.equal(await outputOf(split), 'a', 'half a character is held back');
  agent.child.kill('SIGTERM');
  await eventually(() => agent.stderr.includes('stopping'));
  writeFileSync(flag, '');
  t.equal(await agent.exited, 0);
  t.has(await show(api, split), { state: 'COMPLETED', output: 'a€b' }, 'a stop waits for it');
});

t.test('a second signal ends the programs, and leaves their tasks open', async (t) => {
  const agent = await startProgram(t, 'hasty');
  const id = await send(api, 'hasty', 'hang');
  const pid = Number(await outputOf(id));
  await eventually(() => !agent.isRunning || void agent.child.kill('SIGINT'));
  t.equal(await agent.exited, 1);
  await eventually(() => !isAlive(pid));
  t.has(await show(api, id), { state: 'WORKING' });
});

t.test('what cannot work is reported at the start', async (t) => {
  const cases = [
    [['agent', 'a', '--', 'no-such-program'], /"no-such-program".*PATH/],
    [['agent', 'a', '--', scratchFile('plain', '')], /not an executable/],
    [['agent', 'a', '--token', 'wrong', '--', 'cat'], /credential/],
    [['ask', 'a', 'x'], /there is no agent "a"/],
    [['ask', 'a', 'x', '--url', await closedUrl(t)], /cannot reach/],
    [['ask', 'a'], /not UTF-8/, Buffer.of(0xff)],
  ];
  for (const [args, pattern, input] of cases)
    failsWith(t, await run(args, { env, input }), pattern);
});

t.test('ask', async (t) => {
  const handler = async function* ({ text, turn }) {
    if (text === 'fail') throw new Error('no \u001b[2J seats');
    if (text === 'trip') return askForInput('Where to?');
    yield progress('looking');
    yield `${turn}: `;
    yield text;
  };
  await startAgent(t, api, 'echo', handler, { token });
  const input = 'a\u001b[2J\tb\nc';
  t.strictSame(await ask(['echo'], { input }), {
    code: 0,
    stdout: `1: ${input}`,
    stderr: 'actormesh: looking\n',
  });
  const shown = await ask(['echo', '-'], { input, nodeArgs: AS_TERMINAL });
  t.equal(shown.stdout, '1: a\\u001b[2J\tb\nc\n');
  failsWith(t, await ask(['echo', 'fail']), /the task failed: no \\u001b\[2J seats/);

  const asked = await ask(['echo', 'trip']);
  t.has(asked, { code: 2, stdout: 'Where to?' });
  const advice = /actormesh ask (.*) TEXT/.exec(asked.stderr)[1].split(' ');
  const answered = await ask([...advice, 'Oslo', '--json']);
  t.has(JSON.parse(answered.stdout), { taskId: advice[2], state: 'COMPLETED', output: '2: Oslo' });
});

t.test('Ctrl-C cancels the task', async (t) => {
  const agent = await curlAgent(api, 'idle');
  const asking = start(t, ['ask', 'idle', 'x'], { env });
  const { taskid } = await agent.next();
  t.equal(await asking.kill('SIGINT'), 130);
  t.has(await show(api, taskid), { state: 'CANCELLED' });
});

/** Passes connections on to the mesh, but drops the first in the place of its answer. */
async function startFlakyProxy(t) {
  const sockets = [];
  const proxy = createServer((near) => {
    const far = connect(new URL(server.url).port, '127.0.0.1');
    if (sockets.length === 0) far.once('data', () => near.destroy());
    else far.pipe(near);
    near.pipe(far);
    for (const socket of [near, far]) sockets.push(socket.on('error', () => {}));
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  const cut = () => sockets.forEach((socket) => socket.destroy());
  t.teardown(() => void proxy.close());
  t.teardown(cut);
  return { url: `http://127.0.0.1:${proxy.address().port}`, cut };
}

t.test('lost connections make one task, and an answer with each piece once', async (t) => {
  const agent = await curlAgent(api, 'manual');
  const { url, cut } = await startFlakyProxy(t);
  const asking = start(t, ['ask', 'manual', 'x', '--url', url], { env });
  const dispatch = await agent.next();
  const chunk = (text, append = true) =>
    reply(api, dispatch, 'working', undefined, {
      updates: [{ artifact: { artifactId: 'a', parts: [{ text }] }, append }],
    });
  await chunk('one ');
  await eventually(() => asking.stdout === 'one ');
  cut();
  await chunk('two ');
  await chunk('on', false);
  await chunk('e two three');
  await chunk('one 2', false);
  await reply(api, dispatch, 'completed');
  t.equal(await asking.exited, 0);
  t.equal(asking.stdout, 'one two three\none 2');
  t.match(
    asking.stderr,
    /trying again\n.*reconnecting\n.*reconnected\n.*begun its answer again\n$/,
  );
  t.equal((await api.ok('GET', '/a2a/tasks?agent=manual')).total, 1);

  const path = `/tasks/${dispatch.taskid}?tenant=acme`;
  const { caller, updates } = await operator.admin('GET', path);
  t.equal(caller, 'shop');
  t.match(updates.slice(0, 2), [
    { sequence: 1, at: Number, taskEpoch: 1, message: { from: 'caller', content: 'x' } },
    { sequence: 2, artifact: { id: 'a', append: true, content: 'one ' } },
  ]);
  t.strictSame((await operator.admin('GET', `${path}&after=2`)).updates, updates.slice(2));
});

t.test('ask backs off even if Retry-After asks for no wait', async (t) => {
  const arrivalsMs = [];
  const { url } = await startStub(t, (_request, _body, response) => {
    const status = arrivalsMs.push(performance.now()) < 5 ? 503 : 400;
    sendJson(response, status, { error: 'no', code: 'UNAVAILABLE' }, { 'retry-after': '0' });
  });
  t.equal((await ask(['any', 'hello', '--url', url])).code, 1);
  // With the least jitter, the four waits are 25, 50, 100 and 200 ms.
  t.ok(arrivalsMs[4] - arrivalsMs[0] > 350);
});
