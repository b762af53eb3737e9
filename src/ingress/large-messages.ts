import type { WebSocket } from '@fastify/websocket';

/** A message with one event of the default limit is within this. */
const UNPACED_BYTES = 1152 * 1024;
/** As much of larger messages is read in one pass of the event loop. */
const BYTES_PER_PASS = 4 * 1024 * 1024;
/** Node reads up to 2 MiB of one socket in a pass. */
const RESUMED_PER_PASS = 2;

/**
 * Reads large WebSocket messages a few at a time, the oldest first. They can be refused only once
 * they are whole, and many read side by side would fill the memory and each pass of the event loop.
 */
export class LargeMessages {
  /** The sockets that are inside one, the oldest first, and whether each is paused. */
  readonly #reading = new Map<WebSocket, boolean>();
  #bytesInPass = 0;
  #isScheduled = false;

  onData(socket: WebSocket, messageBytes: number, chunkBytes: number): void {
    if (messageBytes <= UNPACED_BYTES) return;
    this.#bytesInPass += chunkBytes;
    const mustWait = this.#bytesInPass > BYTES_PER_PASS;
    if (mustWait) socket.pause();
    this.#reading.set(socket, mustWait || this.#reading.get(socket) === true);
    this.#schedule();
  }

  /** The socket's message is whole, or the socket has closed. */
  onEnd(socket: WebSocket): void {
    if (this.#reading.get(socket)) socket.resume();
    this.#reading.delete(socket);
  }

  #schedule(): void {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    setImmediate(() => {
      this.#isScheduled = false;
      this.#bytesInPass = 0;
      let resumed = 0;
      for (const [socket, isPaused] of this.#reading) {
        if (!isPaused) continue;
        if (resumed++ === RESUMED_PER_PASS) return this.#schedule();
        this.#reading.set(socket, false);
        socket.resume();
      }
    });
  }
}
