import type { IncomingMessage, ServerResponse } from 'node:http';
import type { WebSocket } from '@fastify/websocket';

/** Reading this much only to drop it takes about a tenth of a core. */
const BYTES_PER_MS = 64 * 1024;
/** As much as may be read without a pause. */
const BURST_MS = 32;
/** Each reads up to 64 KiB when it is resumed. */
const RESUMED_AT_ONCE = 32;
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
  /** When all that has been read so far is within the rate. */
  #dueAtMs = 0;
  #timer: NodeJS.Timeout | undefined;

  /**
   * Reads the rest of the body and drops it. The connection then ends: a request behind the body
   * would have to wait for it, and might have been sent before or after the refusal was seen.
   */
  discard(response: ServerResponse): void {
    const { req: body } = response;
    const { socket } = body;
    if (socket.destroyed) return;
    response.shouldKeepAlive = false;
    // Node calls this as soon as it has written the answer.
    socket.destroySoon = () => {
      if (body.complete) socket.end();
      else body.once('end', () => socket.end());
    };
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
    const pauseMs = Math.max(1, this.#dueAtMs - performance.now());
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      for (const body of [...this.#paused].slice(0, RESUMED_AT_ONCE)) {
        this.#paused.delete(body);
        body.resume();
      }
      if (this.#paused.size > 0) this.#resumeLater();
    }, pauseMs).unref();
  }
}
