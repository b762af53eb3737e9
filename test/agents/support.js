import { serve } from 'actormesh/agent';
import { eventually } from '../support/wait.js';

export const inboxOf = (agent) => `a2a/v1/agent/request/${agent}`;

/** An agent as curl would run it. `card` has its other fields. */
export async function curlAgent(api, name, card = {}, clientId = name) {
  await api.ok('POST', '/a2a/agent-card', { name, ...card });
  await api.subscribe(clientId, inboxOf(name), { group: 'default' });
  return {
    /** Resolves to the event of the next dispatch, which it has acked. */
    async next() {
      const [entry] = await eventually(async () => {
        const entries = await api.poll(clientId, { timeoutMs: 200, max: 1 });
        return entries.length > 0 && entries;
      }, `a dispatch for ${name}`);
      await api.ack(entry);
      return entry.event;
    },
  };
}

/** An agent of the library, until the test ends. */
export async function startAgent(t, { url }, name, handler, options = {}) {
  const agent = await serve({ url, name, retryForMs: 5000, ...options }, handler);
  t.teardown(() => agent.stop());
  return agent;
}

/** Resolves to the task's id. */
export async function send(api, targetAgent, message = 'hello', fields = {}) {
  return (await api.ok('POST', '/a2a/tasks/send', { targetAgent, message, ...fields })).taskId;
}

/** Answers a dispatch. Resolves to the response, whatever its status. */
export function reply(api, { taskid, taskepoch }, state, data, fields) {
  const body = { taskEpoch: taskepoch, state, data, ...fields };
  return api.request('POST', `/a2a/tasks/${taskid}/reply`, body);
}

export const show = (api, id) => api.ok('GET', `/a2a/tasks/${id}`);
export const wait = (api, id) => api.ok('GET', `/a2a/tasks/${id}/wait`);

/** Opens a task's stream. `seen()` gives `[state, data]` of each event so far. */
export async function stream(t, api, id, lastEventId) {
  const headers = lastEventId === undefined ? {} : { 'last-event-id': lastEventId };
  const opened = await api.sse(`/a2a/tasks/${id}/stream`, headers);
  t.teardown(opened.close);
  const seen = () =>
    opened.messages
      .filter(({ event }) => !event)
      .map(({ data }) => JSON.parse(data))
      .map(({ state, data }) => (data === undefined ? [state] : [state, data]));
  return Object.assign(opened, {
    seen,
    has: (count) => eventually(() => seen().length >= count, `${count} events`),
    ended: () => eventually(() => opened.isEnded, 'the end of the stream').then(seen),
  });
}
