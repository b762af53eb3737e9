import { once } from 'node:events';
import { connect } from 'node:net';
import { deferred } from '../../dist/src/lib/async.js';
import { ADMIN_TOKEN } from '../support/api.js';
import { eventually } from '../support/wait.js';

export const AS_ADMIN = { headers: { authorization: `Bearer ${ADMIN_TOKEN}` } };

export const idsOf = (entries) => entries.map((entry) => (entry.event ?? entry).id);

/** Asserts the status, the code and the wording of an error. */
export function isRefused(t, response, status, code, cause, what = String(cause)) {
  const { error, code: actual } = response.body ?? {};
  t.match(
    { status: response.status, code: actual, error },
    { status, code: new RegExp(`^${code}$`), error: cause },
    what,
  );
}

/** The ids that a topic holds, in log order if it has one partition. */
export async function storedIds(api, topic) {
  const { events } = await api.admin('GET', `/topics/${encodeURIComponent(topic)}`);
  const tail = await api.sse(`/events/tail?${new URLSearchParams({ topic, from: 'earliest' })}`);
  await eventually(() => tail.messages.length >= events, `the events of ${topic}`);
  tail.close();
  return tail.messages.map(({ data }) => JSON.parse(data).id);
}

export async function hasTopic(api, name) {
  return (await api.admin('GET', '/topics')).some((topic) => topic.name === name);
}

/** One HTTP/1.1 request as it goes over the wire. */
export function requestBytes(method, path, body = '', headers = {}) {
  const bytes = Buffer.from(body.constructor === Object ? JSON.stringify(body) : body);
  const length = headers['Transfer-Encoding'] ? {} : { 'Content-Length': bytes.length };
  const lines = Object.entries({ Host: '127.0.0.1', ...length, ...headers }).map(
    ([name, value]) => `${name}: ${value}\r\n`,
  );
  return Buffer.concat([Buffer.from(`${method} ${path} HTTP/1.1\r\n${lines.join('')}\r\n`), bytes]);
}

/** A bare connection. `send` writes all its requests at once, and resolves to their responses. */
export async function rawConnection(t, port) {
  const socket = connect({ host: '127.0.0.1', port });
  t.teardown(() => socket.destroy());
  await once(socket, 'connect');
  const responses = [];
  let unread = '';
  socket.setEncoding('latin1').on('error', () => {});
  socket.on('data', (chunk) => {
    unread += chunk;
    for (let headEnd; (headEnd = unread.indexOf('\r\n\r\n')) >= 0;) {
      const head = unread.slice(0, headEnd);
      const end = headEnd + 4 + Number(/^content-length: (\d+)/im.exec(head)?.[1] ?? Infinity);
      if (unread.length < end) return;
      const text = Buffer.from(unread.slice(headEnd + 4, end), 'latin1').toString();
      responses.push({ status: Number(head.slice(9, 12)), head, text, body: JSON.parse(text) });
      unread = unread.slice(end);
    }
  });
  return {
    socket,
    get unread() {
      return unread;
    },
    async send(...requests) {
      socket.write(Buffer.concat(requests.map((request) => Buffer.from(request))));
      await eventually(() => responses.length >= requests.length || socket.destroyed, 'answers');
      if (responses.length < requests.length) throw new Error('the connection was dropped');
      return responses.splice(0, requests.length);
    },
  };
}

/** A connection under actormesh.v1. `entries` grows with each delivery, its event as text. */
export async function meshSocket(t, api, clientId) {
  const query = clientId === undefined ? '' : `?clientId=${clientId}`;
  const socket = await api.socket(`/events/stream${query}`, 'actormesh.v1');
  t.teardown(() => socket.terminate());
  const answers = [];
  const entries = [];
  socket.on('message', (message) => {
    const [first, ...texts] = message.toString().split('\n');
    const head = JSON.parse(first);
    if (head.type !== 'deliveries') answers.push(head);
    texts.forEach((text, index) => {
      const [deliveryId, attempt] = [head.deliveryIds[index], head.attempts[index]];
      entries.push({ head, deliveryId, attempt, text, event: JSON.parse(text) });
    });
  });
  let lastId = 0;
  return {
    socket,
    answers,
    entries,
    closed: new Promise((resolve) => socket.once('close', resolve)),
    /** Sends at once, and resolves to the answer. Events are objects or text. */
    ask(head, events = []) {
      const id = ++lastId;
      const lines = [{ id, ...head }, ...events];
      socket.send(lines.map((x) => (typeof x === 'string' ? x : JSON.stringify(x))).join('\n'));
      return eventually(() => answers.find((answer) => answer.id === id), `answer ${id}`);
    },
    received: (count) => eventually(() => entries.length >= count && entries, 'deliveries'),
  };
}

/** A disk for `wrapStorage` whose free space a test sets, and whose appends it holds or fails. */
export function controlledDisk() {
  let held;
  const disk = {
    freeBytes: Infinity,
    waiting: 0,
    failures: 0,
    hold() {
      held = deferred();
      return held.resolve;
    },
    wrapStorage(storage) {
      const append = storage.log.append.bind(storage.log);
      storage.log.append = async (...args) => {
        disk.waiting += 1;
        await held?.promise;
        disk.waiting -= 1;
        if (disk.failures === 0) return append(...args);
        disk.failures -= 1;
        throw new Error('the test failed this write');
      };
      return { ...storage, freeBytes: async () => disk.freeBytes };
    },
  };
  return disk;
}
