import { execFileSync } from 'node:child_process';
import { closeSync, openSync, readSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { range } from '../../../dist/src/lib/collections.js';
import { event } from '../../support/api.js';
import { scratchFolder } from '../../support/folders.js';
import { startMesh } from '../../support/mesh.js';
import { eventually } from '../../support/wait.js';
import { closedUrl, failsWith, run, scratchFile, sendJson, start, startStub } from '../support.js';

const limits = { bodyBytes: 64 * 1024, eventBytes: 32 * 1024 };
const { server, api } = await startMesh(t, {
  runtime: { limits, topicDefaults: { partitions: 1 } },
});

const publish = (args, options) => run(['publish', ...args, '--url', server.url], options);
const numbered = (count, pad = '') => range(count).map((n) => JSON.stringify({ n, pad }));
const numbersOf = (texts) => texts.map((text) => JSON.parse(text).data.n);
const busy = { error: 'slow down', code: 'OVERLOADED' };

/** The exact text of each event in the topic. */
async function stored(topic) {
  const { events } = await api.admin('PUT', `/topics/${topic}`, {});
  const tail = await api.sse(`/events/tail?topic=${topic}&from=earliest`);
  await eventually(() => tail.messages.length >= events);
  tail.close();
  return tail.messages.map(({ data }) => data);
}

t.test('a CloudEvent goes as it is, and a repeat is stored once', async (t) => {
  const text =
    '{"specversion":"1.0", "id":"1","source":"s","type":"t","data":[637831257272814404,1.10]}';
  t.strictSame(await publish(['own', '--data', text, '--type', 'other']), {
    code: 0,
    stdout: 'published 1 event to own\n',
    stderr: '',
  });
  const again = await publish(['own', scratchFile('e.json', `\ufeff${text}\r\n`), '--json']);
  t.strictSame(JSON.parse(again.stdout), { topic: 'own', count: 1, wrapped: 0, duplicates: 1 });
  t.strictSame(await stored('own'), [text]);
});

t.test('identical plain objects become events of their own', async (t) => {
  const line = '{"customer":637831257272814404,"total":1.10}';
  const flags = ['--type', 'order.paid', '--source', 'shop', '--key', 'customer'];
  const { stdout } = await publish(['plain', ...flags], { input: `${line}\n${line}\n` });
  t.equal(stdout, 'published 2 events to plain, 2 wrapped as data\n');
  const texts = await stored('plain');
  t.equal(new Set(texts.map((text) => JSON.parse(text).id)).size, 2);
  for (const text of texts) {
    t.ok(text.endsWith(`"data":${line}}`));
    t.has(JSON.parse(text), {
      type: 'order.paid',
      source: 'shop',
      partitionkey: '637831257272814404',
    });
  }
});

t.test('a fault in a file stops all of it, and in a pipe what follows', async (t) => {
  const input = [...numbered(3000), '{"specversion":"1.0"}', '{}'].join('\n');
  const file = scratchFile('bad.jsonl', input);
  const whole = /line 3001: invalid CloudEvent: "id" is required \(nothing was published\)/;
  failsWith(t, await publish(['bad', file]), whole);
  const fd = openSync(file, 'r');
  t.teardown(() => closeSync(fd));
  failsWith(t, await publish(['bad'], { stdio: [fd, 'pipe', 'pipe'] }), whole);
  t.strictSame(await stored('bad'), []);

  const piped = /standard input, line 3001: .* \(published 3000 events\)/;
  failsWith(t, await publish(['bad', '-'], { input }), piped);
  t.strictSame(numbersOf(await stored('bad')), range(3000), 'in order, under a small body limit');
});

t.test('a redirected file is read from where the shell left it', async (t) => {
  const fd = openSync(scratchFile('titled', 'Title\n{"n":0}\n'), 'r');
  t.teardown(() => closeSync(fd));
  readSync(fd, Buffer.alloc('Title\n'.length));
  t.equal((await publish(['rest'], { stdio: [fd, 'pipe', 'pipe'] })).code, 0);
  t.strictSame(numbersOf(await stored('rest')), [0]);
});

t.test('lines from a slow pipe are sent as they come', async (t) => {
  const command = start(t, ['publish', 'slow', '--url', server.url]);
  for (const n of range(3)) {
    command.child.stdin.write(`{"n":${n}}\n`);
    await eventually(async () => (await stored('slow')).length === n + 1);
  }
  command.child.stdin.write('{"n":\n}\n');
  t.equal(await command.exited, 1, 'a fault ends it while the pipe is open');
  t.match(command.stderr, /line 4: invalid JSON: .* \(published 3 events\)\n$/);
});

t.test("the server's refusal names the line, and ends a quiet named pipe", async (t) => {
  const path = join(scratchFolder(), 'pipe');
  execFileSync('mkfifo', [path]);
  const fd = openSync(path, 'r+');
  t.teardown(() => closeSync(fd));
  const command = start(t, ['publish', 'refused', path, '--url', server.url]);
  writeSync(fd, '{}\n');
  await eventually(async () => (await stored('refused')).length === 1);
  writeSync(fd, `{"pad":"${'x'.repeat(limits.eventBytes)}"}\n`);
  t.equal(await command.exited, 1);
  t.match(command.stderr, /line 2: .*too large.* \(published 1 event, all before line 2\)\n$/);
});

t.test('an array larger than the heap goes in order, with progress', async (t) => {
  const received = [];
  let largest = 0;
  const { url } = await startStub(t, (_, body, response) => {
    const lines = body.toString().trimEnd().split('\n');
    received.push(...numbersOf(lines));
    largest = Math.max(largest, body.length);
    sendJson(response, 202, { count: lines.length, duplicates: 0 });
  });
  const file = scratchFile('big.json', `[${numbered(40_000, 'x'.repeat(1000)).join()}]`);
  const { code, stdout, stderr } = await run(['publish', 'big', file, '--url', url], {
    nodeArgs: ['--max-old-space-size=24'],
  });
  t.match([code, stdout], [0, /^published 40000 events/]);
  t.match(stderr, /checked \d+ events so far[^]*published \d+ events so far \(.*MiB, \d+%\)/);
  t.ok(received.length === 40_000 && received.every((n, index) => n === index));
  t.ok(largest <= 1024 * 1024);
});

t.test('a pipe is not read far ahead of a server that does not answer', async (t) => {
  let requests = 0;
  const { url } = await startStub(t, (_request, _body, response) => {
    requests++;
    sendJson(response, 429, busy, { 'retry-after': '0' });
  });
  const { stdin } = start(t, ['publish', 'held', '--url', url]).child;
  const piece = `${numbered(64, 'x'.repeat(1000)).join('\n')}\n`;
  let taken = 0;
  const feed = () => stdin.write(piece, (error) => !error && ++taken < 1000 && feed());
  stdin.on('error', () => {});
  feed();
  await eventually(() => requests > 5);
  t.ok(taken < 100, `took ${taken} pieces of 64 KiB`);
});

t.test('retries after 429, 503 and a lost answer store each event once', async (t) => {
  const steps = [429, 503, 'lose the answer'];
  const { url } = await startStub(t, async (request, body, response) => {
    const step = steps.shift();
    if (typeof step === 'number') return sendJson(response, step, busy, { 'retry-after': '0' });
    const answer = await api.request('POST', request.url, body);
    if (step) response.destroy();
    else sendJson(response, answer.status, answer.body);
  });
  const file = scratchFile('retried.jsonl', numbered(5).join('\n'));
  const { code, stderr } = await run(['publish', 'retried', file, '--url', url]);
  t.strictSame([code, steps], [0, []]);
  t.equal(stderr, 'actormesh: slow down (retrying for up to 60 s)\n');
  t.strictSame(numbersOf(await stored('retried')), range(5));
});

t.test('giving up says what is in doubt', async (t) => {
  let requests = 0;
  const { url } = await startStub(t, (_request, _body, response) => {
    if (requests++ === 0) sendJson(response, 202, { count: 1000, duplicates: 0 });
    else sendJson(response, 503, busy, { 'retry-after': '3600' });
  });
  const file = scratchFile('doubt.jsonl', numbered(1005).join('\n'));
  const outcome = /published 1000 events, all before line 1001; the next 5 may have been stored/;
  failsWith(t, await run(['publish', 'doubt', file, '--url', url]), outcome);
});

t.test('an empty input publishes nothing, and says so', async (t) => {
  const { code, stdout } = await publish(['empty', scratchFile('empty', '')]);
  t.strictSame([code, stdout], [0, 'published 0 events to empty\n']);
});

t.test('other failures are one line', async (t) => {
  const data = ['--data', JSON.stringify(event(1))];
  const to = (url) => run(['publish', 'a', ...data, '--url', url]);
  const page = await startStub(t, (_request, _body, response) => response.end('<html>'));
  const other = await startStub(t, (_request, _body, response) => sendJson(response, 200, {}));
  failsWith(t, await to(await closedUrl(t)), /connection refused; is the server running.*nothing/);
  failsWith(t, await to(page.url), /answered 200, and not as actormesh does/);
  failsWith(t, await to(other.url), /no confirmation/);
  failsWith(t, await to(server.url.replace('http', 'https')), /cannot reach https:/);
  failsWith(t, await to(`127.0.0.1:${server.port}`), /--url must be like http:/);
  failsWith(t, await publish(['a+b', ...data]), /topic must not hold '\+'/);
  failsWith(t, await publish(['a', 'file', ...data]), /not both/);
  failsWith(t, await publish(['a', join(scratchFolder(), 'none')]), /none: no such file/);
  failsWith(t, await publish(['a', scratchFolder()]), /it is a folder/);
  failsWith(t, await publish(['a', scratchFile('a.csv', 'id,n\n')]), /a\.csv, line 1: .*CSV/);
});
