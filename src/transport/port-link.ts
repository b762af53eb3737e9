import { Packr } from 'msgpackr';
import type { Envelope, Link } from './link.js';

/** What a MessagePort and a Worker have in common. */
export interface Port {
  postMessage(value: ArrayBuffer, transfer: ArrayBuffer[]): void;
  on(event: 'message', listener: (value: ArrayBuffer) => void): unknown;
}

/** The packer keeps the largest buffer that it ever needed, unless it is given a new one. */
const KEPT_BUFFER_BYTES_MAX = 4 * 1024 * 1024;

const packr = new Packr({ useRecords: false, variableMapSize: true });

/**
 * A link between threads. Everything sent in one pass of the event loop travels as a single
 * transferred buffer, which costs far less than cloning each envelope and adds no timer.
 */
export function portLink(port: Port): Link {
  let waiting: Envelope[] = [];

  function flush(): void {
    const packed = packr.pack(waiting);
    waiting = [];
    // The packer goes on using its own buffer, so that one must not be transferred.
    const { buffer } = new Uint8Array(packed);
    if (packed.length > KEPT_BUFFER_BYTES_MAX) packr.useBuffer(Buffer.allocUnsafeSlow(8192));
    port.postMessage(buffer, [buffer]);
  }

  return {
    send(envelope) {
      if (waiting.push(envelope) === 1) setImmediate(flush);
    },
    listen(receive) {
      port.on('message', (buffer) => {
        for (const envelope of packr.unpack(Buffer.from(buffer)) as Envelope[]) receive(envelope);
      });
    },
  };
}
