// What comes and goes during a soak. Each visit gets a node and a name that was never used.
import { connect } from '../../dist/src/client/index.js';
import { deferred } from '../../dist/src/lib/async.js';
import { event } from '../support/api.js';
import { eventually } from '../support/wait.js';

const leave = (api, clientId) => api.ok('POST', '/events/unsubscribe', { clientId, delete: true });
const firstOf = ({ messages }) => eventually(() => messages[0], 'a first message');

/** Joins the steady consumers' topic, and hangs up with deliveries open. */
const hangingUp = (open, close) => async (api, clientId) => {
  await api.subscribe(clientId, 'orders', { from: 'latest' });
  const stream = await open(api, `/events/stream?clientId=${clientId}`);
  await firstOf(stream);
  close(stream);
  await leave(api, clientId);
};

export const VISITS = {
  async 'members of a group'({ url }) {
    const client = connect({ url });
    const { promise, resolve } = deferred();
    await client.consume({ topic: 'framed', group: 'passing' }, resolve);
    await promise;
    await client.close();
  },

  streams: hangingUp(
    (api, path) => api.sse(path),
    (stream) => stream.close(),
  ),

  sockets: hangingUp(
    (api, path) => api.socket(path),
    (socket) => socket.terminate(),
  ),

  async tails(api) {
    const tail = await api.sse('/events/tail?topic=orders');
    await firstOf(tail);
    tail.close();
  },

  async topics(api, name) {
    await api.subscribe(name, name);
    await api.publish(name, event(name));
    await api.receive(name, 1);
    await leave(api, name);
    await api.admin('DELETE', `/topics/${name}`);
  },

  async 'lite topics'(api, name) {
    await api.ok('POST', `/events/lite/publish?topic=orders&lite=${name}`, event(name));
    await api.ok('GET', `/events/lite/poll?topic=orders&lite=${name}`);
  },

  async 'abandoned polls'(api, name) {
    const signal = AbortSignal.timeout(200);
    await api
      .ok('GET', `/events/poll?clientId=${name}&timeoutMs=60000`, undefined, { signal })
      .catch((error) => error.name === 'TimeoutError' || Promise.reject(error));
  },
};
