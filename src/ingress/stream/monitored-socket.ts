import type { WebSocket } from '@fastify/websocket';
import { concat, type Piece } from '../json.js';
import { BACKED_UP_BYTES, KEEP_ALIVE_MS } from './sse.js';

/** Unsent bytes past which we stop reading too: each message that we read may need an answer. */
const STOP_READING_BYTES = 32 * BACKED_UP_BYTES;
/** Pings in a row that a peer may leave unanswered before it counts as gone. */
const MISSED_PINGS_MAX = 4;

export const CLOSE_NORMAL = 1000;
export const CLOSE_GOING_AWAY = 1001;
export const CLOSE_REFUSED = 1008;
export const CLOSE_INTERNAL_ERROR = 1011;
export const CLOSE_TRY_AGAIN = 1013;

/** A WebSocket that notices when its peer is gone, or is not reading. */
export class MonitoredSocket {
  readonly #socket: WebSocket;
  readonly #onDrain: () => void;
  #isBackedUp = false;

  constructor(socket: WebSocket, onDrain: () => void) {
    this.#socket = socket;
    this.#onDrain = onDrain;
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

  get isBackedUp(): boolean {
    return this.#isBackedUp;
  }

  onMessage(listener: (message: Buffer) => void): void {
    this.#socket.on('message', listener);
  }

  send(pieces: readonly Piece[]): void {
    this.#socket.send(concat(pieces), { binary: false }, this.#afterSending);
    if (this.#socket.bufferedAmount > BACKED_UP_BYTES) this.#isBackedUp = true;
    if (this.#socket.bufferedAmount > STOP_READING_BYTES) this.#socket.pause();
  }

  close(code: number, reason: string): void {
    this.#socket.close(code, reason);
  }

  readonly #afterSending = () => {
    if (!this.#isBackedUp || this.#socket.bufferedAmount > BACKED_UP_BYTES) return;
    this.#isBackedUp = false;
    this.#socket.resume();
    this.#onDrain();
  };
}
