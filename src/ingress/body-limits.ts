import type { IncomingMessage } from 'node:http';
import type { WebSocket } from '@fastify/websocket';
import { ignore } from '../lib/async.js';
import { type ReceiveBudget, SMALL_BYTES } from './receive-budget.js';
import type { App } from './routing.js';

/** What a client's ping or pong takes on the wire, besides its data. */
const CONTROL_FRAME_BYTES = 6;

/** Fastify and ws limit each body and each message, but not their sum. */
export function limitBodies(app: App, receiveBudget: ReceiveBudget, bodyBytes: number): void {
  app.addHook('preParsing', ({ headers, raw }, reply, payload, next) => {
    const length = headers['transfer-encoding']
      ? undefined
      : Number(headers['content-length'] ?? 0);
    if (length === undefined || (length > SMALL_BYTES && length <= bodyBytes)) {
      const release = watchBody(raw, receiveBudget);
      reply.raw.once('close', release);
    }
    next(null, payload);
  });
  app.websocketServer.on('connection', (socket, request) =>
    watchMessages(socket, request, receiveBudget),
  );
}

function watchBody(body: IncomingMessage, receiveBudget: ReceiveBudget): () => void {
  // At an error Fastify drops what it has read, and answers. Destroying the body would hang up.
  const reservation = receiveBudget.open((failure) => body.emit('error', failure));
  let bytes = 0;
  const count = (chunk: Buffer) => reservation.resize((bytes += chunk.length));
  const release = () => {
    body.off('data', count);
    reservation.resize(0);
  };
  body.on('data', count).on('error', ignore).once('end', release).once('close', release);
  return release;
}

function watchMessages(
  webSocket: WebSocket,
  { socket }: IncomingMessage,
  receiveBudget: ReceiveBudget,
) {
  // A closing handshake would have to wait for the end of the message.
  const reservation = receiveBudget.open(() => webSocket.terminate());
  let bytes = 0;
  const note = (held: number) => {
    bytes = Math.max(0, held);
    reservation.resize(bytes > SMALL_BYTES ? bytes : 0);
  };
  const discount = (data: Buffer) => note(bytes - CONTROL_FRAME_BYTES - data.length);
  socket.prependListener('data', (chunk: Buffer) => note(bytes + chunk.length));
  webSocket.on('ping', discount).on('pong', discount);
  webSocket.on('message', () => note(0)).once('close', () => note(0));
}
