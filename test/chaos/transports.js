import { once } from 'node:events';
import { get } from 'node:http';
import { createInterface } from 'node:readline';
import { WebSocket } from 'ws';
import { checkStatus, withTimeout } from './endpoints.js';
import { eventTextsIn } from './events.js';

// Each transport serves one holder: it calls `receive(entries, settle?)` with what arrives, and
// resolves when the holder has ended. An entry is that of a poll, plus the `text` of its event.

const POLL_MAX = 20;
const POLL_TIMEOUT_MS = 500;
const CREDIT = 50;

function withTexts(entries, response) {
  const texts = eventTextsIn(response);
  return entries.map((entry, index) => ({ ...entry, text: texts[index] }));
}

async function poll({ api, clientId, receive }) {
  const query = new URLSearchParams({ clientId, max: POLL_MAX, timeoutMs: POLL_TIMEOUT_MS });
  const path = `/events/poll?${query}`;
  const { status, text, body } = await api.request('GET', path, undefined, withTimeout());
  checkStatus(status, text);
  await receive(withTexts(body, text));
}

async function sse({ api, clientId, receive, signal }) {
  const request = get(`${api.url}/events/stream?clientId=${clientId}`, { agent: false, signal });
  const [response] = await once(request, 'response');
  request.on('error', () => {});
  checkStatus(response.resume().statusCode, 'opening a stream');
  let last = '';
  // Only a blank line shows that a message was not cut short.
  createInterface(response)
    .on('error', () => {})
    .on('line', (line) => {
      if (line === '' && last.startsWith('data: ')) {
        void receive(withTexts([JSON.parse(last.slice('data: '.length))], last));
      }
      last = line;
    });
  await new Promise((resolve) => response.once('close', resolve));
}

async function socket({ api, clientId, receive, signal }) {
  const url = `${api.url.replace('http', 'ws')}/events/stream?clientId=${clientId}`;
  const connection = new WebSocket(url, 'actormesh.v1');
  const unanswered = new Map();
  let lastId = 0;

  /** Resolves to whether the command was confirmed. */
  const settle = (type, fields) =>
    new Promise((resolve) => {
      if (connection.readyState !== WebSocket.OPEN) return resolve(false);
      unanswered.set(++lastId, resolve);
      connection.send(JSON.stringify({ type, id: lastId, ...fields }));
    });

  connection.on('open', () => connection.send(JSON.stringify({ type: 'credit', window: CREDIT })));
  connection.on('message', (message) => {
    const [first, ...texts] = message.toString().split('\n');
    const { type, id, partition, deliveryIds, offsets, attempts } = JSON.parse(first);
    unanswered.get(id)?.(type === 'done');
    unanswered.delete(id);
    if (type !== 'deliveries') return;
    const entries = texts.map((text, index) => {
      const [deliveryId, offset, attempt] = [deliveryIds[index], offsets[index], attempts[index]];
      return { deliveryId, partition, offset, attempt, text, event: JSON.parse(text) };
    });
    void receive(entries, settle);
  });
  const hangUp = () => connection.terminate();
  signal.addEventListener('abort', hangUp);
  await new Promise((resolve) => connection.on('error', () => {}).once('close', resolve));
  signal.removeEventListener('abort', hangUp);
  for (const resolve of unanswered.values()) resolve(false);
}

export const TRANSPORTS = {
  poll: { hold: poll, isConnection: false },
  sse: { hold: sse, isConnection: true },
  socket: { hold: socket, isConnection: true },
};
