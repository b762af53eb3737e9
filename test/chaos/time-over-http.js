import { withTimeout } from './endpoints.js';

const instant = (atMs) => new Date(atMs).toISOString();

/** The `mesh` that a `LaterLoad` or a `DedupeLoad` takes. */
export function timeOverHttp(endpoints) {
  const call = (method, path, body, onRefusal) =>
    endpoints.retrying((api) => api.ok(method, path, body, withTimeout()), { onRefusal });
  const pathOf = (topic, name) => `/events/schedules/${name}?topic=${topic}`;
  return {
    async publish(topic, texts, { atMs, ...delay } = {}) {
      const query = new URLSearchParams({
        topic,
        ...delay,
        ...(atMs && { deliverAt: instant(atMs) }),
      });
      const { deliverAt } = await call('POST', `/events/publish-batch?${query}`, `[${texts}]`);
      return { deliverAtMs: deliverAt && Date.parse(deliverAt) };
    },
    async put(topic, name, text, { atMs, ...timing }) {
      const fields = JSON.stringify(atMs ? { at: instant(atMs) } : timing);
      const body = `{"event":${text},${fields.slice(1)}`;
      let wasRetried = false;
      const { nextAt } = await call('PUT', pathOf(topic, name), body, () => (wasRetried = true));
      return { nextAtMs: nextAt && Date.parse(nextAt), wasRetried };
    },
    cancel: (topic, name) =>
      call('DELETE', pathOf(topic, name)).then(
        ({ cancelled }) => ({ outcome: cancelled ? 'cancelled' : 'fired' }),
        (error) =>
          error.code === 'SCHEDULE_NOT_FOUND' ? { outcome: 'unknown' } : Promise.reject(error),
      ),
    async isWaiting(topic) {
      const { scheduled } = await endpoints.retrying((api) => api.admin('GET', `/topics/${topic}`));
      return scheduled.nextAt !== null;
    },
  };
}
