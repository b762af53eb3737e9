import { ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { entryOf } from '../lib/collections.js';
import type { Memory, Receiver, SendBudget, SendBuffer } from '../mesh/index.js';
import { MeshError } from '../model/errors.js';

// What is written to a connection counts against the budget until the operating system has taken it.

/** Unsent bytes past which a connection gets nothing more until it has caught up. */
export const BACKED_UP_BYTES = 1024 * 1024;

/** Node reports a write only when it is complete. These private fields show it going on. */
interface SocketHandle {
  /** Under TLS, the TCP handle. */
  readonly _parent?: SocketHandle;
  readonly bytesWritten: number;
  readonly writeQueueSize: number;
}

type WriteCallback = (error: Error | null | undefined) => void;

const buffers = new WeakMap<Socket, SendBuffer>();
const cutOffSockets = new WeakSet<Socket>();

/** Whether the mesh has closed the connection to make room. Its deliveries then use no attempt. */
export function wasCutOff(socket: Socket): boolean {
  return cutOffSockets.has(socket);
}

export function sendBufferOf(socket: Socket, budget: SendBudget, kind: Receiver['kind']) {
  return entryOf(buffers, socket, () => {
    const buffer = budget.open({
      kind,
      fields: { remoteAddress: socket.remoteAddress },
      progress: () => takenBytesOf(socket),
      cutOff() {
        cutOffSockets.add(socket);
        socket.destroy(new MeshError('OVERLOADED', 'it does not read, and its room is needed'));
      },
    });
    if (socket.destroyed) buffer.close();
    else socket.once('close', () => buffer.close());
    return buffer;
  });
}

/** Makes the class of a server's responses, so that no route can send without being counted. */
export function countedResponses(budget: SendBudget): typeof ServerResponse {
  return class extends ServerResponse {
    override write(
      chunk: string | Uint8Array,
      second?: BufferEncoding | WriteCallback,
      third?: WriteCallback,
    ): boolean {
      const [encoding, callback] =
        typeof second === 'string' ? [second, third] : (['utf8', second ?? third] as const);
      const release = this.#hold(chunk);
      return super.write(chunk, encoding, (error) => {
        release();
        callback?.(error);
      });
    }

    override end(...args: unknown[]): this {
      super.end(...(args as []));
      const [chunk] = args;
      // Most responses are gone at once.
      if (this.writableLength > 0 && (typeof chunk === 'string' || chunk instanceof Uint8Array))
        this.once('finish', this.#hold(chunk));
      return this;
    }

    #hold(chunk: string | Uint8Array): () => void {
      return sendBufferOf(this.req.socket, budget, 'http').hold(memoryOf(chunk));
    }
  } as typeof ServerResponse;
}

function memoryOf(chunk: string | Uint8Array): Memory {
  // Node keeps a string, and a copy of it as bytes.
  return typeof chunk === 'string' ? { byteLength: 2 * chunk.length } : chunk.buffer;
}

function takenBytesOf(socket: Socket): number {
  const { _handle: outer } = socket as { _handle?: SocketHandle | null };
  const handle = outer?._parent ?? outer;
  return handle ? handle.bytesWritten - handle.writeQueueSize : 0;
}
