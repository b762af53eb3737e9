import type { Socket } from 'node:net';
import type { WebSocket } from '@fastify/websocket';
import { ignore } from '../../lib/async.js';
import type { Mesh, Grant, DeliveryStream, SendBuffer, StreamSink } from '../../mesh/index.js';
import { hasCode, toErrorBody } from '../../model/errors.js';
import { concat, type Piece } from '../json.js';
import { BACKED_UP_BYTES, sendBufferOf, wasCutOff } from '../send-buffers.js';
import { KEEP_ALIVE_MS } from './sse.js';

/** Unsent bytes past which we stop reading too: each message that we read may need an answer. */
const STOP_READING_BYTES = 32 * BACKED_UP_BYTES;
/** Pings in a row that a peer may leave unanswered before it counts as gone. */
const MISSED_PINGS_MAX = 4;

export const CLOSE_NORMAL = 1000;
export const CLOSE_GOING_AWAY = 1001;
const CLOSE_REFUSED = 1008;
export const CLOSE_INTERNAL_ERROR = 1011;
export const CLOSE_TRY_AGAIN = 1013;

/**
 * A WebSocket with the stream of deliveries, if any, that flows over it. It notices when its peer
 * is gone, or is not reading.
 */
export class SocketStream {
  readonly socket: WebSocket;
  readonly #grant: Grant;
  readonly #sendBuffer: SendBuffer;
  #stream: Promise<DeliveryStream | undefined> = Promise.resolve(undefined);
  #isBackedUp = false;

  constructor(socket: WebSocket, transport: Socket, { sendBudget }: Mesh, grant: Grant) {
    this.socket = socket;
    this.#grant = grant;
    this.#sendBuffer = sendBufferOf(transport, sendBudget, 'websocket');
    dropWhenSilent(socket);
    socket.once('close', () => void this.stopDelivering(!wasCutOff(transport)));
    const { withdrawn } = grant;
    if (withdrawn.aborted) this.#refuse(withdrawn.reason);
    withdrawn.addEventListener('abort', () => this.#refuse(withdrawn.reason));
  }

  startDelivering(mesh: Mesh, sink: StreamSink): void {
    const window = () => (this.#isBackedUp ? 0 : sink.window());
    this.#stream = mesh.consuming
      .openStream(this.#grant, { ...sink, window })
      .catch((error: unknown) => {
        this.#refuse(error);
        return undefined;
      });
  }

  async stopDelivering(blame: boolean): Promise<void> {
    await (await this.#stream)?.close(blame);
  }

  refresh(): void {
    this.#stream.then((stream) => stream?.refresh(), ignore);
  }

  send(pieces: readonly Piece[]): void {
    const message = concat(pieces);
    const release = this.#sendBuffer.hold(message.buffer);
    this.socket.send(message, { binary: false }, () => {
      release();
      this.#afterSending();
    });
    if (this.socket.bufferedAmount > BACKED_UP_BYTES) this.#isBackedUp = true;
    if (this.socket.bufferedAmount > STOP_READING_BYTES) this.socket.pause();
  }

  close(code: number, reason: string): void {
    this.socket.close(code, reason);
  }

  #afterSending(): void {
    if (!this.#isBackedUp || this.socket.bufferedAmount > BACKED_UP_BYTES) return;
    this.#isBackedUp = false;
    this.socket.resume();
    this.refresh();
  }

  #refuse(error: unknown): void {
    const code = hasCode(error, 'UNAUTHORIZED', 'FORBIDDEN') ? CLOSE_REFUSED : CLOSE_TRY_AGAIN;
    this.close(code, toErrorBody(error).code);
  }
}

function dropWhenSilent(socket: WebSocket): void {
  let missedPings = 0;
  const pinger = setInterval(() => {
    if (++missedPings > MISSED_PINGS_MAX) socket.terminate();
    else socket.ping();
  }, KEEP_ALIVE_MS);
  pinger.unref();
  const hear = () => (missedPings = 0);
  socket.on('pong', hear).on('message', hear);
  socket.once('close', () => clearInterval(pinger));
}
