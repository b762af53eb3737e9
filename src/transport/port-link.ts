import { packToSharedBuffer, unpack } from '../lib/msgpack.js';
import type { PeerMessage, PeerLink } from './link.js';

/** What a MessagePort and a Worker have in common. */
export interface Port {
  postMessage(value: ArrayBuffer, transfer: ArrayBuffer[]): void;
  on(event: 'message', listener: (value: ArrayBuffer) => void): unknown;
}

/**
 * A link between threads. Everything sent in one pass of the event loop travels as a single
 * transferred buffer, which costs far less than cloning each message and adds no timer.
 */
export function portLink(port: Port): PeerLink {
  let waiting: PeerMessage[] = [];

  function flush(): void {
    const { buffer } = new Uint8Array(packToSharedBuffer(waiting));
    waiting = [];
    port.postMessage(buffer, [buffer]);
  }

  return {
    send(message) {
      if (waiting.push(message) === 1) setImmediate(flush);
    },
    listen(receive) {
      port.on('message', (buffer) => {
        for (const message of unpack(Buffer.from(buffer)) as PeerMessage[]) receive(message);
      });
    },
  };
}
