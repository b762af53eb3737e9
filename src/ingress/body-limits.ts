import type { IncomingMessage } from 'node:http';
import type { WebSocket } from '@fastify/websocket';
import type { FastifyReply } from 'fastify';
import { ignore } from '../lib/async.js';
import type { Mesh, Reservation, Upload } from '../mesh/index.js';
import { hasCode } from '../model/errors.js';
import { onFinished } from './hang-up.js';
import { admitBody, releaseBody } from './large-bodies.js';
import { LargeMessages } from './large-messages.js';
import { type ReceiveBudget, SMALL_BYTES } from './receive-budget.js';
import { RefusedBodies } from './refused-bodies.js';
import type { App } from './routing.js';

/** What a client's ping or pong takes on the wire, besides its data. */
const CONTROL_FRAME_BYTES = 6;
/** A body of unknown length is admitted when it ends or, past this size, as if it were the largest. */
const CHUNKED_BYTES_MAX = 1024 * 1024;

interface BodyDependencies {
  readonly mesh: Mesh;
  readonly receiveBudget: ReceiveBudget;
  readonly refused: RefusedBodies;
}

/** Fastify and ws limit each body and each message, but not their sum. */
export function limitBodies(app: App, mesh: Mesh, receiveBudget: ReceiveBudget): void {
  const deps = { mesh, receiveBudget, refused: new RefusedBodies() };
  const { bodyBytes } = mesh.limits;
  app.addHook('preParsing', ({ headers, method }, reply, payload, next) => {
    const length = headers['transfer-encoding']
      ? undefined
      : Number(headers['content-length'] ?? 0);
    const isLarge = length === undefined || (length > SMALL_BYTES && length <= bodyBytes);
    try {
      // Fastify keeps no body of these, and their routes may have no caller.
      if (isLarge && method !== 'GET' && method !== 'HEAD') watchBody(deps, reply, length);
    } catch (error) {
      if (!hasCode(error, 'OVERLOADED')) throw error;
      return deps.refused.refuse(reply.raw, length ?? 0, error, next);
    }
    next(null, payload);
  });
  const largeMessages = new LargeMessages();
  app.websocketServer.on('connection', (socket, request) =>
    watchMessages(socket, request, receiveBudget, largeMessages),
  );
}

/** Throws if the body is refused by its length. */
function watchBody(
  { mesh, receiveBudget, refused }: BodyDependencies,
  reply: FastifyReply,
  length: number | undefined,
): void {
  const { request } = reply;
  const body = request.raw;
  let reservation: Reservation | undefined;
  let upload: Upload | undefined;
  let bytes = 0;

  function admit(bodyBytes: number): void {
    reservation = admitBody(mesh, reply, bodyBytes);
    upload = mesh.admission.watchUpload(reservation, refuse);
  }
  function count({ length: more }: Buffer): void {
    bytes += more;
    upload?.progress(more);
    try {
      if (!reservation && bytes > CHUNKED_BYTES_MAX) admit(mesh.limits.bodyBytes);
      arriving.resize(bytes);
    } catch (error) {
      refuse(error);
    }
  }
  function stopWatching(): void {
    body.off('data', count).off('end', onEnd);
    arriving.resize(0);
    upload?.end();
  }
  function onEnd(): void {
    stopWatching();
    reservation?.shrinkTo(bytes);
  }
  function refuse(failure: unknown): void {
    stopWatching();
    releaseBody(request);
    refused.discard(reply.raw);
    // At an error Fastify drops what it has read, and answers. Destroying the body would hang up.
    body.emit('error', failure);
  }

  const arriving = receiveBudget.open(refuse);
  if (length !== undefined) admit(length);
  body.on('data', count).on('error', ignore).once('end', onEnd);
  onFinished(request, reply, stopWatching);
}

function watchMessages(
  webSocket: WebSocket,
  { socket }: IncomingMessage,
  receiveBudget: ReceiveBudget,
  largeMessages: LargeMessages,
) {
  // A closing handshake would have to wait for the end of the message.
  const reservation = receiveBudget.open(() => webSocket.terminate());
  let bytes = 0;
  const note = (held: number) => {
    bytes = Math.max(0, held);
    reservation.resize(bytes > SMALL_BYTES ? bytes : 0);
  };
  const discount = (data: Buffer) => note(bytes - CONTROL_FRAME_BYTES - data.length);
  socket.prependListener('data', ({ length }: Buffer) => {
    largeMessages.onData(webSocket, bytes + length, length);
    note(bytes + length);
  });
  const end = () => {
    largeMessages.onEnd(webSocket);
    note(0);
  };
  webSocket.on('ping', discount).on('pong', discount);
  webSocket.on('message', end).once('close', end);
}
