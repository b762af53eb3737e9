import { eventually } from '../../../support/wait.js';

export const HOUR_MS = 3_600_000;
export const timeIn = (ms) => new Date(Date.now() + ms).toISOString();

export const schedulePath = (topic, name) =>
  `/events/schedules/${encodeURIComponent(name)}?${new URLSearchParams({ topic })}`;

/** The routes of one topic's schedules. */
export function schedulesOf(api, topic) {
  return {
    put: (name, body) => api.ok('PUT', schedulePath(topic, name), body),
    get: (name) => api.ok('GET', schedulePath(topic, name)),
    cancel: (name) => api.ok('DELETE', schedulePath(topic, name)),
    list: (query) => api.ok('GET', `/events/schedules?${new URLSearchParams({ topic, ...query })}`),
  };
}

export async function scheduledOf(api, topic) {
  return (await api.admin('GET', `/topics/${topic}`)).scheduled;
}

/** Resolves once nothing of the topic is due for the next minute. It outlasts a server's outage. */
export function untilFired(api, topic) {
  return eventually(async () => {
    const scheduled = await scheduledOf(api, topic).catch(() => undefined);
    return scheduled && !(Date.parse(scheduled.nextAt) < Date.now() + 60_000);
  }, `what is due in ${topic} to fire`);
}
