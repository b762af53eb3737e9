import { checkStatus, withTimeout } from './endpoints.js';
import { AGENT, INBOX, INSTANCES, LEASE_MS } from './tasks.js';

const nameOf = (state) => state.toLowerCase().replace('cancelled', 'canceled');

/** Resolves to whether a request succeeds, where this status is how it may be refused. */
const unless = (status, request) =>
  request.then(
    () => true,
    (error) => (error.status === status ? false : Promise.reject(error)),
  );

/** Registers the agent, and resolves to the `mesh` that a `TaskLoad` takes. */
export async function tasksOverHttp(endpoints) {
  const call = (method, path, body) =>
    endpoints.retrying((api) => api.ok(method, path, body, withTimeout()));
  await call('POST', '/a2a/agent-card', { name: AGENT, mesh: { leaseMs: LEASE_MS } });
  for (const clientId of INSTANCES)
    await call('POST', '/events/subscribe', {
      clientId,
      topic: INBOX,
      group: 'default',
      ackTimeoutMs: 2000,
    });

  return {
    send: async (messageId) =>
      (await call('POST', '/a2a/tasks', { targetAgent: AGENT, message: 'go', messageId })).taskId,
    async take(instance) {
      const entries = await call('GET', `/events/poll?clientId=${instance}&timeoutMs=1000`);
      const deliveryIds = entries.map(({ deliveryId }) => deliveryId);
      if (entries.length > 0) await call('POST', '/events/ack', { deliveryIds });
      return entries.map(({ event }) => ({ id: event.taskid, epoch: event.taskepoch }));
    },
    reply: ({ id, epoch, ...rest }) =>
      unless(409, call('POST', `/a2a/tasks/${id}/reply`, { taskEpoch: epoch, ...rest })),
    cancel: (id) => unless(404, call('DELETE', `/a2a/tasks/${id}`)),
    async awaitEnd(id) {
      for (;;) {
        const { state } = await call('GET', `/a2a/tasks/${id}/wait?timeout=5000`);
        if (state !== 'SUBMITTED' && state !== 'WORKING') return nameOf(state);
      }
    },
    updatesOf: (id) =>
      endpoints.retrying(async (api) => {
        const { text } = await api
          .request('GET', `/a2a/tasks/${id}/stream?lastEventId=0`)
          .then(checked);
        return Array.from(text.matchAll(/^id: .*\ndata: (.*)$/gm), ([, json]) =>
          JSON.parse(json),
        ).map(({ state, data }) => ({ state: nameOf(state), data }));
      }),
    async listed() {
      const count = async (query) => (await call('GET', `/a2a/tasks?limit=1&${query}`)).total;
      return {
        open: (await count('state=SUBMITTED')) + (await count('state=WORKING')),
        all: await count(''),
      };
    },
  };
}

function checked(response) {
  checkStatus(response.status, response.text);
  return response;
}
