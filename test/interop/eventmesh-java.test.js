import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { classPathOf } from '../../scripts/servers/maven.js';
import {
  drained,
  filled,
  receiver,
  startWithAdapters,
  subscriptionTo,
} from '../ingress/eventmesh/support.js';
import { allow, principal } from '../security/gate/support.js';
import { event } from '../support/api.js';
import { eventually } from '../support/wait.js';
import { requireProgram } from './support.js';

const VERSION = process.env.EVENTMESH_SDK_VERSION ?? '1.10.0-release';
const PROGRAM = fileURLToPath(new URL('fixtures/EventMeshClients.java', import.meta.url));
const SECRET = 'app-secret';
const TEXT = '{"text":"a & é"}';

t.setTimeout(300_000);
const [java] = ['java', 'javac', 'mvn'].map((name) => requireProgram(t, name));
const classPath = await classPathOf('eventmesh-sdk', [
  `org.apache.eventmesh:eventmesh-sdk-java:${VERSION}`,
]);
/** The SDK sends a heartbeat every 30 s. */
const IDLE_MS = 34_000;
const {
  server,
  logs,
  api: stranger,
} = await startWithAdapters(t, {
  runtime: { legacyTimeouts: { idleMs: IDLE_MS } },
  gate: { principals: [principal('app', 'default')], acl: [allow('app', '*')] },
});
const api = stranger.as(SECRET);
const PORTS = { tcp: server.tcpPort, http: server.port, grpc: server.grpcPort };

/** A JVM. `open` resolves to one of the SDK's clients, whose `received` grows as its listener is called. */
function startJava(t) {
  const child = spawn(java, [
    '-XX:TieredStopAtLevel=1',
    '-XX:+UseSerialGC',
    '-cp',
    classPath,
    PROGRAM,
  ]);
  t.teardown(() => child.kill('SIGKILL'));
  const waiting = [];
  const received = new Map();
  let log = '';
  child.stderr.on('data', (chunk) => (log += chunk));
  child.once('close', () => waiting.forEach(({ reject }) => reject(new Error(log))));
  createInterface({ input: child.stdout }).on('line', (text) => {
    const line = JSON.parse(text);
    if (line.received) received.get(line.client).push(line.received);
    else waiting.shift().resolve(line.result);
  });
  const send = (command) =>
    new Promise((resolve, reject) => {
      waiting.push({ resolve, reject });
      child.stdin.write(`${JSON.stringify(command)}\n`);
    });
  return {
    log: () => log,
    kill: () => child.kill('SIGKILL'),
    /** `kind` is a transport, and ` events` after it if the client uses CloudEvents. */
    async open(kind, options) {
      const [transport, usesCloudEvents] = [kind.split(' ')[0], kind.endsWith('events')];
      const client = `${kind} ${received.size}`;
      received.set(client, []);
      const settings = {
        transport,
        usesCloudEvents,
        port: PORTS[transport],
        group: client,
        password: SECRET,
      };
      const opened = await send({ action: 'open', client, ...settings, ...options });
      if (opened.threw) throw new Error(opened.threw);
      return {
        kind,
        name: client,
        received: received.get(client),
        run: (action, more) => send({ client, action, ...more }),
      };
    },
  };
}

const jvm = startJava(t);
const LISTENERS = ['tcp', 'tcp events', 'grpc', 'grpc events'];
const publishers = await Promise.all(
  [...LISTENERS, 'http', 'http events'].map((kind) => jvm.open(kind)),
);
const publisher = (kind) => publishers.find((each) => each.kind === kind);
/** As in EventMesh, TCP clients that talk to each other must agree on the form. */
const canTalk = (one, other) =>
  one.kind === other.kind || ![one, other].every(({ kind }) => kind.startsWith('tcp'));

/** The gRPC client does not wait for its subscription. */
async function listening(kind, topic, more, options) {
  const listener = await jvm.open(kind, options);
  const members = async () =>
    (await api.admin('GET', '/subscriptions')).filter((each) => each.topic === topic).length;
  const before = await members();
  await listener.run('subscribe', { topic, ...more });
  if (!options?.group) await eventually(async () => (await members()) > before);
  return listener;
}

// These have nothing to do but send heartbeats until the last test.
const quiet = [await listening('tcp', 'quiet'), await listening('grpc', 'quiet')];
await publisher('http').run('heartbeat', { topic: 'quiet', url: server.url });
const pastIdleTime = sleep(IDLE_MS + 1000);

for (const kind of LISTENERS) {
  t.test(`a listener over ${kind} gets what each client publishes`, async (t) => {
    const topic = `to ${kind}`;
    const listener = await listening(kind, topic);
    const senders = publishers.filter((sender) => canTalk(sender, listener));
    for (const sender of [...senders, ...senders])
      t.equal(await sender.run('publish', { topic, text: TEXT }), 0, sender.kind);
    await api.publish(
      topic,
      event(1, { time: '2024-05-17T09:30:00+02:00', count: 3, data: JSON.parse(TEXT) }),
    );
    const count = 2 * senders.length + 1;
    await filled(listener.received, count);
    await drained(api, topic);
    t.strictSame(
      listener.received.map(({ topic, text }) => [topic, text]),
      range(count).map(() => [topic, TEXT]),
    );
    t.notMatch(JSON.stringify(listener.received), SECRET);
    t.equal(await listener.run('unsubscribe', { topic }), 0);
  });

  t.test(`a listener over ${kind} answers each client's request`, async (t) => {
    const topic = `rpc ${kind}`;
    const listener = await listening(kind, topic, { type: 'SYNC' });
    for (const caller of publishers.filter(
      (each) => !each.kind.startsWith('http') && canTalk(each, listener),
    )) {
      const result = await caller.run('request', { topic, text: TEXT });
      if (result.threw) throw new Error(`${caller.kind}: ${result.threw}`);
      const reply = JSON.parse(result);
      const answer = caller.kind === 'tcp' ? JSON.parse(reply.body) : (reply.data ?? reply);
      t.strictSame(answer, { from: listener.name }, caller.kind);
    }
    const modern = await api.ok(
      'POST',
      `/events/request?${new URLSearchParams({ topic })}`,
      event(1, { data: {} }),
    );
    t.match(JSON.stringify(modern), listener.name, 'and one over the modern API');
  });
}

t.test(
  "the SDK's HTTP client sends a request, but has a defect that lets it read no reply",
  async (t) => {
    const topic = 'rpc http';
    const { received } = await listening('grpc', topic, { type: 'SYNC' });
    t.match(await publisher('http').run('request', { topic, text: TEXT }), {
      threw: /ReplyMessage` \(no Creators/,
    });
    t.match(received, [{ text: TEXT }]);
  },
);

t.test('a modern consumer gets what each client publishes, and gRPC batches', async (t) => {
  const topic = 'modern';
  await api.subscribe('modern', topic);
  for (const sender of publishers) await sender.run('publish', { topic, text: TEXT });
  for (const kind of ['grpc', 'grpc events'])
    t.equal(await publisher(kind).run('batch', { topic, text: TEXT }), 0);
  const entries = await api.receive('modern', 10);
  t.strictSame(
    entries.map(({ event: { data } }) => (typeof data === 'string' ? data : JSON.stringify(data))),
    range(10).map(() => TEXT),
  );
  t.notMatch(JSON.stringify(entries), SECRET);
});

t.test('a TCP broadcast reaches each listener of one group', async (t) => {
  const subscribe = () => listening('tcp', 'news', { mode: 'BROADCASTING' }, { group: 'same' });
  const listeners = [await subscribe(), await subscribe()];
  await publisher('tcp').run('broadcast', { topic: 'news', text: TEXT });
  for (const { received } of listeners) t.match(await filled(received, 1), [{ text: TEXT }]);
});

for (const kind of ['http', 'grpc']) {
  t.test(`a webhook is subscribed and unsubscribed over ${kind}`, async (t) => {
    const { url, pushes } = await receiver(t);
    const topic = `hook ${kind}`;
    t.equal(await publisher(kind).run('subscribe', { topic, url }), 0);
    await publisher(kind).run('publish', { topic, text: TEXT });
    t.match(await filled(pushes, 1), [
      { headers: { code: '105' }, form: { topic, content: TEXT } },
    ]);
    t.notMatch(JSON.stringify(pushes), SECRET);
    t.equal(await publisher(kind).run('unsubscribe', { topic, url }), 0);
    t.equal((await subscriptionTo(api, topic)).webhook, null);
  });
}

t.test('a wrong password, and a request that nobody answers', async (t) => {
  const message = { topic: 'refused', text: TEXT };
  t.match(await (await jvm.open('http', { password: 'wrong' })).run('publish', message), {
    threw: /invalid credential/,
  });
  t.equal(await (await jvm.open('grpc', { password: 'wrong' })).run('publish', message), 20);
  t.match(await publisher('http').run('request', { ...message, workMs: 50 }), {
    threw: /request timeout/,
  });
  t.equal(await publisher('grpc').run('request', { ...message, workMs: 50 }), 'null');
});

t.test('ten events wait for a gRPC consumer that has closed its stream', async (t) => {
  const topic = 'reconnect';
  const first = await listening('grpc', topic);
  await first.run('unsubscribe', { topic });
  for (const id of range(10)) await publisher('grpc').run('publish', { topic, text: String(id) });
  const second = await listening('grpc', topic, {}, { group: first.name });
  t.strictSame(
    (await filled(second.received, 10)).map(({ text }) => Number(text)).sort(),
    range(10),
  );
});

t.test(
  'a slow TCP consumer gets each event once, though they wait longer than their lease',
  async (t) => {
    await api.subscribe('setup', 'slow', { group: 'slow', ackTimeoutMs: 1500, backoffMs: 1 });
    await api.publish(
      'slow',
      range(4).map((id) => event(id, { data: id })),
    );
    const { received, run } = await listening('tcp', 'slow', {}, { group: 'slow', workMs: 1000 });
    await drained(api, 'slow');
    // Its response comes behind any push that was sent again.
    await run('unsubscribe');
    t.strictSame((await filled(received, 4)).map(({ text }) => Number(text)).sort(), range(4));
  },
);

t.test(
  'when the JVM of one of two TCP consumers is killed in the middle of 100 events, the other gets the rest',
  async (t) => {
    const doomed = startJava(t);
    const options = { group: 'pair', workMs: 20 };
    const [victim, survivor] = [
      await doomed.open('tcp', { ...options, workMs: 100 }),
      await jvm.open('tcp', options),
    ];
    for (const client of [victim, survivor]) await client.run('subscribe', { topic: 'pair' });
    await api.publish(
      'pair',
      range(100).map((id) => event(id, { data: id })),
    );
    await filled(victim.received, 5);
    doomed.kill();
    await drained(api, 'pair');
    const seen = () => [...victim.received, ...survivor.received].map(({ text }) => text);
    await eventually(() => new Set(seen()).size === 100);
    t.ok(victim.received.length < 32, 'it died with pushes open');
    t.ok(seen().length <= 101, 'at most the one that it was working on came twice');
  },
);

t.test("the SDK's heartbeats are answered, and keep an idle client connected", async (t) => {
  await pastIdleTime;
  await api.publish('quiet', event(1, { data: 1 }));
  for (const { received } of quiet) t.match(await filled(received, 1), [{ text: '1' }]);
  t.notMatch(JSON.stringify(logs), /no heartbeat/);
  const lines = jvm.log().split('\n');
  t.strictSame(
    lines.filter((line) => / ERROR \[.*[Hh]eart/.test(line)),
    [],
  );
  t.ok(
    lines.some(
      (line) =>
        /Grpc Consumer Heartbeat.*statuscode/.test(line) || /Heartbeat.*respCode=0/.test(line),
    ),
    'the log would show them',
  );
});
