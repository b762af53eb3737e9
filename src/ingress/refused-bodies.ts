import type { IncomingMessage, ServerResponse } from 'node:http';
import type { WebSocket } from '@fastify/websocket';
import { MeshError } from '../model/errors.js';

/** Reading this much only to drop it takes up to a quarter of a core. */
const BYTES_PER_MS = 128 * 1024;
/** As much as may be read without a pause. */
const BURST_MS = 16;
/** Each reads up to 64 KiB when it is resumed. */
const RESUMED_AT_ONCE = 32;
/** About how long the largest body takes at that rate. */
const BODY_MS = 100;
/** With so many waiting to be read, further senders get their answers only as these finish. */
const PAUSED_MAX = 128;
/** A body up to this size is refused at once, whatever is waiting. */
const SMALL_BODY_BYTES = 1024 * 1024;
/** A sender that is still uploading so long after its refusal has not made use of it. */
const BODY_MS_MAX = 60_000;
/** Well within the silence after which either side gives a connection up. */
const SOCKET_PAUSE_MS_MAX = 10_000;

/**
 * Limits the rate at which a node reads what it has refused. It has to read it: many clients look
 * at the answer only once they have sent their whole body, and would see a reset instead.
 */
export class RefusedBodies {
  readonly #paused = new Set<IncomingMessage>();
  readonly #unanswered: (() => void)[] = [];
  /** When all that has been read so far is within the rate. */
  #dueAtMs = 0;
  #isResumeDue = false;

  /**
   * Refuses a body that has not been read. Even a sender that stops at the answer leaves megabytes
   * to be read, so the more are waiting, the longer it is told to stay away.
   */
  refuse(
    response: ServerResponse,
    bodyBytes: number,
    { code, message }: MeshError,
    answer: (failure: MeshError) => void,
  ): void {
    const isSmall = bodyBytes <= SMALL_BODY_BYTES;
    const refuseNow = () => {
      const retryAfterMs = isSmall ? 0 : this.#paused.size * BODY_MS;
      this.discard(response);
      answer(
        new MeshError(code, message, {
          retryAfterMs: retryAfterMs > 1000 ? retryAfterMs : undefined,
        }),
      );
    };
    // Not at once: a publish that is pipelined ahead of this one may not have reached its route.
    if (isSmall || this.#paused.size < PAUSED_MAX) queueMicrotask(refuseNow);
    else this.#unanswered.push(refuseNow);
  }

  /**
   * Reads the rest of the body and drops it. The connection then ends: a request behind the body
   * would have to wait for it, and might have been sent before or after the refusal was seen.
   */
  discard(response: ServerResponse): void {
    const { req: body } = response;
    const { socket } = body;
    if (socket.destroyed) return;
    response.shouldKeepAlive = false;
    // Node calls this once it has written the answer. Closing only our half stops a sender that
    // reads, and lets any other finish.
    socket.destroySoon = () => void socket.end();
    const cutOff = setTimeout(() => socket.destroy(), BODY_MS_MAX).unref();
    socket.once('close', () => {
      clearTimeout(cutOff);
      this.#paused.delete(body);
    });
    body.on('data', (chunk: Buffer) => {
      if (this.#count(chunk.length) <= 0 || body.complete) return;
      this.#paused.add(body.pause());
      this.#resumeLater();
    });
  }

  /** A WebSocket's message is refused only once it has been read, so the next one has to wait. */
  slowDown(webSocket: WebSocket, refusedBytes: number): void {
    const pauseMs = this.#count(refusedBytes);
    if (pauseMs <= 0) return;
    webSocket.pause();
    setTimeout(() => webSocket.resume(), pauseMs).unref();
  }

  /** Returns how long to read nothing. */
  #count(bytes: number): number {
    const nowMs = performance.now();
    const dueAtMs = Math.max(this.#dueAtMs, nowMs - BURST_MS) + bytes / BYTES_PER_MS;
    this.#dueAtMs = Math.min(dueAtMs, nowMs + SOCKET_PAUSE_MS_MAX);
    return this.#dueAtMs - nowMs;
  }

  #resumeLater(): void {
    if (this.#isResumeDue) return;
    this.#isResumeDue = true;
    const pauseMs = Math.max(1, this.#dueAtMs - performance.now());
    setTimeout(() => {
      this.#isResumeDue = false;
      const room = Math.min(RESUMED_AT_ONCE, PAUSED_MAX - this.#paused.size);
      for (const refuse of this.#unanswered.splice(0, Math.max(0, room))) refuse();
      for (const body of [...this.#paused].slice(0, RESUMED_AT_ONCE)) {
        this.#paused.delete(body);
        body.resume();
      }
      if (this.#paused.size + this.#unanswered.length > 0) this.#resumeLater();
    }, pauseMs).unref();
  }
}
