import { ADMIN_TOKEN, event } from '../../support/api.js';
import { eventually } from '../../support/wait.js';

/** Options under which a failed event comes back at once. */
export const NO_BACKOFF = { backoffMs: 0, maxBackoffMs: 0 };
export const HOUR_MS = 3_600_000;
export const AS_ADMIN = { headers: { authorization: `Bearer ${ADMIN_TOKEN}` } };

export const idsOf = (entries) => entries.map(({ event }) => event.id);
/** `a1#2` is the second attempt at the event `a1`. */
export const attemptsOf = (entries) =>
  entries.map(({ event, attempt }) => `${event.id}#${attempt}`);
/** Events whose key is their id without its closing digits. */
export const keyed = (...ids) =>
  ids.map((id) => event(id, { partitionkey: id.replace(/\d+$/, '') }));
export const plain = (...ids) => ids.map((id) => event(id));
export const numbered = (count, fieldsOf = () => ({})) =>
  Array.from({ length: count }, (_, index) => event(index, fieldsOf(index)));

/** A time after all that has been stored, and before all that will be. */
export async function timeBetween() {
  const atMs = Date.now() + 1;
  await eventually(() => Date.now() > atMs);
  return new Date(atMs).toISOString();
}

let scenes = 0;

/**
 * A new topic, of one partition unless `settings` says otherwise, and a group on it. The topic, the
 * group and its first member all go by `name`.
 */
export async function scene(api, options = {}, settings = {}) {
  const name = `scene-${++scenes}`;
  await api.admin('PUT', `/topics/${name}`, { partitions: 1, ...settings });
  const id = await api.subscribe(name, name, options);
  return sceneOn(api, { name, id });
}

/** The same scene through another server, after a restart. */
export function sceneOn(api, { name, id }) {
  const admin = (method, path = '', body = undefined) =>
    api.admin(method, `/subscriptions/${id}${path}`, body);
  const deadLetters = async (query = {}) =>
    api.admin('GET', `/dead-letters?${new URLSearchParams({ topic: name, ...query })}`);
  return {
    name,
    id,
    admin,
    deadLetters,
    publish: (events) => api.publish(name, events),
    join: (clientId) => api.subscribe(clientId, name, { group: name }),
    /** The next response that has something in it. */
    take: (max = 1000, clientId = name) => api.poll(clientId, { max, timeoutMs: 30_000 }),
    /** What comes within a short wait, for showing that nothing does. */
    peek: (clientId = name) => api.poll(clientId, { timeoutMs: 50 }),
    receive: (count, options) => api.receive(name, count, options),
    /** Resolves to the subscription's report, once that has these values. */
    reported: (expected) =>
      eventually(async () => {
        const report = await admin('GET');
        return (
          Object.entries(expected).every(([field, value]) => report[field] === value) && report
        );
      }, JSON.stringify(expected)),
    /** Resolves to the dead letters, once there are at least so many. */
    dead: (count) =>
      eventually(async () => {
        const { entries } = await deadLetters({ max: 1000 });
        return entries.length >= count && entries;
      }, `${count} dead letters`),
  };
}

const STREAMS = {
  async SSE(api, path, hear) {
    const stream = await api.sse(path);
    stream.response.on('data', () =>
      hear(stream.messages.splice(0).map(({ data }) => JSON.parse(data))),
    );
    return { drop: stream.close, stopReading: () => stream.response.pause() };
  },
  async WebSocket(api, path, hear) {
    const socket = await api.socket(path);
    const flush = () => hear(socket.messages.splice(0).map((text) => JSON.parse(text)));
    socket.on('message', flush);
    flush();
    return { drop: () => socket.terminate(), stopReading: () => socket.pause() };
  },
};

export const TRANSPORTS = Object.keys(STREAMS);

/** Streams a client's deliveries into `entries`, and to `onEntry`, until it is dropped. */
export async function connect(t, api, transport, clientId, onEntry = () => {}) {
  const consumer = { entries: [], isDropped: false };
  const early = [];
  let hear = (entries) => early.push(...entries);
  const stream = await STREAMS[transport](api, `/events/stream?clientId=${clientId}`, (entries) =>
    hear(entries),
  );
  consumer.stopReading = stream.stopReading;
  consumer.drop = () => {
    consumer.isDropped = true;
    stream.drop();
  };
  consumer.received = (count) =>
    eventually(() => consumer.entries.length >= count && consumer.entries, `${count} entries`);
  hear = (entries) => {
    for (const entry of entries) {
      if (consumer.isDropped) return;
      consumer.entries.push(entry);
      onEntry(entry, consumer);
    }
  };
  hear(early);
  t.teardown(consumer.drop);
  return consumer;
}
