import { decodeFrame, encodeFrame } from '../../../dist/src/model/event/frame.js';
import { eventually } from '../../support/wait.js';

/** Makes the requests that EventMesh's agent makes. */
export async function stockAgent(api, agentId, fields) {
  const { parent } = await api.ok('POST', '/agent/register', { agentId, ...fields });
  await api.ok('POST', '/agent/ready', { agentId });
  const inbox = new URLSearchParams({ topic: parent, lite: `agent.${agentId}`, timeoutMs: 200 });
  return {
    /** Resolves to the next prompt, with a function that answers it with one chunk. */
    async next() {
      const poll = async () => (await api.ok('GET', `/events/lite/poll-bytes?${inbox}&max=1`))[0];
      const frame = decodeFrame(Buffer.from(await eventually(poll), 'base64'));
      const { sid, replyTo, model } = Object.fromEntries(frame.attributes);
      const [topic, lite] = replyTo.split('#');
      let seq = 0;
      async function say(text, { done = false, type = 2, ...more } = {}) {
        const attributes = Object.entries({ sid, ...more });
        const body = encodeFrame({ type, attributes, data: Buffer.from(text) });
        body[3] = Number(done);
        body.writeInt32BE(seq++, 4);
        const url = `${api.url}/events/lite/publish-bytes?${new URLSearchParams({ topic, lite })}`;
        await (await fetch(url, { method: 'POST', body, headers: api.headers })).text();
      }
      return { type: frame.type, sid, model, prompt: String(frame.data), say };
    },
  };
}

export const open = (api, fields) => api.ok('POST', '/session/open', { clientId: 'c', ...fields });

/** Resolves to the chunks of a stream once it has ended. */
export async function chunksOf(api, method, path, body) {
  const init = { method, body: body && JSON.stringify(body), headers: api.headers };
  const response = await fetch(api.url + path, init);
  const text = await response.text();
  if (!response.ok) throw Object.assign(new Error(text), { status: response.status });
  return [...text.matchAll(/^data: (.*)$/gm)].map(([, json]) => JSON.parse(json));
}

export const prompt = (api, id, body) =>
  chunksOf(api, 'POST', `/session/stream/${encodeURIComponent(id)}`, body);
export const textsOf = (chunks) => chunks.map(({ chunk }) => chunk);
