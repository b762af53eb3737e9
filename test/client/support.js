import { once } from 'node:events';
import { connect as dial, createServer } from 'node:net';
import { connect } from 'actormesh/client';
import { createTestMesh } from 'actormesh/testing';
import { NodeSocket } from '../../dist/src/client/platform/node-socket.js';
import { deferred } from '../../dist/src/lib/async.js';
import { Api } from '../support/api.js';
import { eventually } from '../support/wait.js';

/** An event as a user of the client writes it, numbered in its data. */
export function numbered(n, key) {
  return { source: 'test', type: 'test.event', partitionkey: key, data: n };
}

/**
 * A client that lasts until the test ends. `errors` grows with what it reports, and `sent` with
 * the head of each message that it sends, with the count of its `events`. A message for which
 * `delays` is true does not leave until `sendDelayed`, and each from the server is `lagMs` late.
 */
export function clientOf(t, url, { delays = () => false, lagMs = 0, ...options } = {}) {
  const errors = [];
  const sent = [];
  const delayed = [];
  class Watched extends NodeSocket {
    sendLines(lines) {
      const bytes = lines.join('\n').length;
      const head = { ...JSON.parse(lines[0]), events: lines.length - 1, bytes };
      sent.push(head);
      if (delays(head)) delayed.push(() => super.sendLines(lines));
      else super.sendLines(lines);
    }

    /** A slow line from the server. */
    emit(name, ...args) {
      if (lagMs === 0 || name !== 'message') return super.emit(name, ...args);
      setTimeout(() => super.emit(name, ...args), lagMs);
      return true;
    }
  }
  const onError = (error) => errors.push(error);
  const mesh = connect({ url, onError, WebSocket: Watched, ...options });
  t.teardown(() => mesh.close());
  const sentOf = (type) => sent.filter((head) => head.type === type);
  const sendDelayed = () => delayed.splice(0).forEach((send) => send());
  return { mesh, errors, sent, sentOf, sendDelayed };
}

/** A promise for handlers to wait on. It opens by itself at the end, so a failure cannot hang. */
export function gate(t) {
  const { promise, resolve } = deferred();
  t.teardown(resolve);
  return Object.assign(promise, { open: resolve });
}

/** Resolves to the subscription's report, once it has no backlog. */
export function drained(api, { subscriptionId }) {
  return eventually(async () => {
    const report = await api.admin('GET', `/subscriptions/${subscriptionId}`);
    return report.backlog === 0 && report;
  }, 'an empty backlog');
}

/** Pauses a consumer's subscription, and resolves once the server has taken every delivery back. */
export async function pauseUntilTakenBack(api, { subscriptionId }) {
  const path = `/subscriptions/${subscriptionId}`;
  const report = () => api.admin('GET', path);
  await api.admin('POST', `${path}/pause`, {});
  await eventually(async () => (await report()).inFlight === 0);
  return {
    backlog: async () => (await report()).backlog,
    resume: () => api.admin('POST', `${path}/resume`, {}),
  };
}

/** All the events of a topic, read over HTTP. */
export async function stored(api, topic) {
  const subscriptionId = await api.subscribe(`reader-${topic}`, topic);
  const { backlog } = await api.admin('GET', `/subscriptions/${subscriptionId}`);
  return (await api.receive(`reader-${topic}`, backlog)).map(({ event }) => event);
}

/** The data of the events, by key, in the order given. */
export function byKey(events) {
  const keys = {};
  for (const { partitionkey, data } of events) (keys[partitionkey] ??= []).push(data);
  return keys;
}

/** A loopback relay in front of a server. Its connections can be cut, refused, or go silent. */
export async function relayTo(t, url) {
  const pairs = new Set();
  let isRefusing = false;
  const server = createServer((near) => {
    if (isRefusing) return near.destroy();
    const far = dial(Number(new URL(url).port), '127.0.0.1');
    pairs.add({ near, far });
    for (const socket of [near, far]) socket.on('error', () => {});
    near.pipe(far).pipe(near);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const each = (act) => () => pairs.forEach(act);
  const relay = {
    url: `http://127.0.0.1:${server.address().port}`,
    cut: each(({ near, far }) => [near, far].forEach((socket) => socket.destroy())),
    refuse(refuses) {
      isRefusing = refuses;
      relay.cut();
    },
    loseAnswers: each(({ near, far }) => far.unpipe(near)),
    goSilent: each(({ near, far }) => [near.unpipe(far), far.unpipe(near)]),
  };
  t.teardown(() => [server.close(), relay.cut()]);
  return relay;
}

/** A loopback URL whose listener hangs up on everybody. */
export async function brokenUrl(t) {
  const server = createServer((socket) => socket.once('data', () => socket.destroy()));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => server.close());
  return `http://127.0.0.1:${server.address().port}`;
}

/** A mesh of `actormesh/testing`, until the test ends. */
export async function testMeshOf(t, options) {
  const mesh = await createTestMesh(options);
  t.teardown(() => mesh.close());
  const api = new Api(mesh.url, mesh.adminToken);
  /** Resolves to a list that grows with the topic's events. */
  async function collect(topic, more) {
    const events = [];
    await mesh.client.consume({ topic, group: `all-${topic}`, ...more }, (event) =>
      events.push(event),
    );
    return events;
  }
  const admin = (method, path, body) => api.ok(method, `/admin${path}`, body);
  return { mesh, client: mesh.client, api, admin, collect };
}

export const dataOf = (events) => events.map(({ data }) => data);
