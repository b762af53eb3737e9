import { createHmac } from 'node:crypto';
import t from 'tap';
import { slack } from '../../dist/src/connectors/plugins/slack/index.js';
import { SinkEntry } from '../../dist/src/connectors/sdk/entry.js';
import { connectorContract } from '../contracts/connector.js';
import { freePort, sendJson, startScene, startStandIn } from './web-support.js';

const SIGNING_SECRET = 'the-signing-secret';
const TOKEN = 'xoxb-right';

/** Posts as the Events API does. */
async function deliver(port, payload, { secret = SIGNING_SECRET, ageSeconds = 0 } = {}) {
  const body = typeof payload === 'string' ? payload : JSON.stringify(payload);
  const timestamp = Math.floor(Date.now() / 1000) - ageSeconds;
  const signature = createHmac('sha256', secret).update(`v0:${timestamp}:${body}`).digest('hex');
  const response = await fetch(`http://127.0.0.1:${port}/`, {
    method: 'POST',
    headers: { 'x-slack-request-timestamp': timestamp, 'x-slack-signature': `v0=${signature}` },
    body,
  });
  return { status: response.status, text: await response.text() };
}

const callbackOf = (id, event) => ({
  ...{ type: 'event_callback', token: 'verification-token', team_id: 'T1' },
  ...{ event_id: id, event_time: 1_700_000_000, event },
});

/** A stand-in for the Web API. The names of some channels make it fail. */
async function startWebApi(t) {
  const posts = [];
  const to = (name) => posts.filter(({ channel }) => channel === name);
  const standIn = await startStandIn(t, ({ url, headers }, response, body) => {
    const fail = (error) => sendJson(response, 200, { ok: false, error });
    if (headers.authorization !== `Bearer ${TOKEN}`) return fail('invalid_auth');
    if (url === '/api/auth.test') return sendJson(response, 200, { ok: true });
    if (url !== '/api/chat.postMessage') return fail('unknown_method');

    const post = Object.fromEntries(new URLSearchParams(body.toString()));
    if (!post.text) return fail('no_text');
    if (post.channel === 'unknown') return fail('channel_not_found');
    if (post.channel === 'silent') return;
    posts.push({ ...post, atMs: Date.now() });
    if (post.channel === 'busy' && to('busy').length === 1)
      return sendJson(response, 429, { ok: false, error: 'ratelimited' }, { 'retry-after': '2' });
    sendJson(response, 200, { ok: true });
  });
  return { ...standIn, url: `${standIn.url}/api/`, to };
}

const asShown = (text) =>
  text.replaceAll('&lt;', '<').replaceAll('&gt;', '>').replaceAll('&amp;', '&');

connectorContract(t, {
  className: 'slack',
  async source() {
    const port = await freePort();
    const put = async (item) => {
      const event = { type: 'message', channel: 'C1', ...item };
      const { status, text } = await deliver(port, callbackOf(`Ev${item.n}`, event));
      if (status !== 200) throw new Error(text);
    };
    return {
      config: { port, signingSecret: SIGNING_SECRET },
      put: (items) => Promise.all(items.map(put)),
      itemOf: ({ data: { n, text } }) => ({ n, text }),
    };
  },
  async sink(t) {
    const { url, outage, to } = await startWebApi(t);
    return {
      config: { url, token: TOKEN, channel: 'C1' },
      outage,
      read: () => to('C1').map(({ text }) => JSON.parse(asShown(text))),
      refused: { data: '' },
      secret: { setting: 'token' },
    };
  },
});

t.test('half an emoji neither blocks the sink nor eats what follows', async (t) => {
  const { url, to } = await startWebApi(t);
  const config = slack.sink.config.parse({ url, token: TOKEN, channel: 'C1' });
  const sink = await (await slack.sink.load())(config, { signal: new AbortController().signal });
  for (const data of ['a\ud83db', 'cut\ud83d'])
    await sink.write(new SinkEntry({ raw: JSON.stringify({ data }) }));
  t.strictSame(
    to('C1').map(({ text }) => text),
    ['a\ufffdb', 'cut\ufffd'],
  );
});

t.test(
  'a retry is not published again once the mesh has confirmed it, and only then',
  async (t) => {
    const [port, ending] = [await freePort(), new AbortController()];
    const config = slack.source.config.parse({ port, signingSecret: SIGNING_SECRET });
    const batches = (await slack.source.load())(config, { signal: ending.signal });
    t.teardown(() => batches.return());
    await batches.next();
    const message = callbackOf('Ev1', { type: 'message' });
    for (const [refusals, status] of [
      [[{ index: 0, reason: 'no' }], 400],
      [[], 200],
    ]) {
      const answer = deliver(port, message);
      (await batches.next()).value.confirm(refusals);
      t.match(await answer, { status });
    }
    t.match(await deliver(port, message), { status: 200 }, 'with no batch taken');
  },
);

t.test('the Events API', async (t) => {
  const port = await freePort();
  const { rig, worker, errorOf } = await startScene(t, 'slack', 'source', {
    slack: { port, signingSecret: SIGNING_SECRET },
  });
  const events = await rig.observe('slack');
  await worker.running('slack');

  const challenge = { type: 'url_verification', challenge: 'abc' };
  t.strictSame(await deliver(port, challenge), { status: 200, text: 'abc' });
  t.match(await deliver(port, challenge, { secret: 'another' }), {
    status: 401,
    text: 'config.signingSecret',
  });
  t.match(await errorOf('slack'), 'config.signingSecret');
  await worker.until(() => worker.stderr.includes('config.signingSecret'));
  t.notMatch(worker.stderr, SIGNING_SECRET);

  const message = callbackOf('Ev1', { type: 'message', channel: 'C1', text: 'hi' });
  for (const ageSeconds of [400, -400])
    t.match(await deliver(port, { ...message, event_id: 'old' }, { ageSeconds }), { status: 401 });
  for (const body of ['{', '[]', '{"type":"event_callback"}'])
    t.match(await deliver(port, body), { status: 400 });
  t.match(await deliver(port, { type: 'app_rate_limited' }), { status: 200 });

  t.match(await deliver(port, message, { ageSeconds: 60 }), { status: 200 });
  t.match(await deliver(port, message), { status: 200 });
  await deliver(port, callbackOf('Ev2', { type: 'channel_created', channel: { id: 'C2' } }));
  await worker.until(() => ['Ev1', 'Ev2'].every((id) => events.some((event) => event.id === id)));
  t.match(
    events.toSorted((a, b) => a.id.localeCompare(b.id)),
    {
      length: 2,
      0: {
        ...{ type: 'slack.message', partitionkey: 'C1', slackteam: 'T1', data: message.event },
        time: '2023-11-14T22:13:20.000Z',
      },
      1: { type: 'slack.channel_created', data: { channel: { id: 'C2' } } },
    },
  );
  t.notMatch(JSON.stringify(events), 'verification-token');
});

t.test('messages', async (t) => {
  const { url, to } = await startWebApi(t);
  const inChannel = (channel, more) => ({ url, token: TOKEN, channel, ...more });
  const { worker, publish, errorOf, refusals, deadLetters } = await startScene(t, 'slack', 'sink', {
    plain: inChannel('plain', { text: '<{{subject}}> {{data}}' }),
    busy: inChannel('busy'),
    unknown: inChannel('unknown'),
    silent: inChannel('silent', { timeoutMs: 1000 }),
  });

  await publish('plain', '"<@U1> *a* &lt; {{subject}}"', { subject: '!channel' });
  t.has(await worker.until(() => to('plain')[0]), {
    text: '&lt;!channel&gt; &lt;@U1&gt; *a* &amp;lt; {{subject}}',
    ...{ mrkdwn: 'false', link_names: 'false', unfurl_links: 'false', unfurl_media: 'false' },
  });
  await publish('plain', `"${'x'.repeat(40_000)}"`, { subject: 's' });
  t.match(await refusals('plain', 1), [/40000 characters/], 'nothing is cut short');

  await Promise.all(['busy', 'unknown', 'silent'].map((id) => publish(id, '"hi"')));
  await worker.until(() => to('busy').length === 2);
  t.ok(to('busy')[1].atMs - to('busy')[0].atMs > 1900, 'a 429 is obeyed');
  t.match(await errorOf('unknown'), 'config.channel');
  t.match(await errorOf('silent'), 'timeout');
  t.strictSame([...(await deadLetters('unknown')), ...(await deadLetters('silent'))], []);
});
