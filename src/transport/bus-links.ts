import { entryOf } from '../lib/collections.js';
import { packToSharedBuffer, unpack } from '../lib/msgpack.js';
import type { Bus } from './bus.js';
import type { PeerMessage, PeerLink } from './peer.js';

/** Of the messages between nodes. All nodes of a cluster have the same. */
export const WIRE_VERSION = 5;

// A frame is: the version (1 byte), its kind (1), the sender's process id (16), its serial on this
// link (6, big-endian), and then a piece of a MessagePack list of messages.
const HEADER_BYTES = 24;
const FIRST = 1;
const LAST = 2;
/** Carries nothing: it tells the other end that some of its frames never arrived. */
const LOSS = 4;
/** The first frame of a link, whose serial need not be 1. */
const OPENING = 8;

/** A link to the process of another node. Unlike a thread's, it can lose messages, and then says so. */
class BusLink implements PeerLink {
  readonly #bus: Bus;
  readonly #self: string;
  readonly #other: string;
  #waiting: PeerMessage[] = [];
  readonly #firstSerial: number;
  #sent: number;
  #received = 0;
  #pieces: Uint8Array[] | undefined;
  #receive: ((message: PeerMessage) => void) | undefined;
  #onLoss: (() => void) | undefined;

  constructor(bus: Bus, self: string, other: string, lastSerial: number) {
    this.#firstSerial = lastSerial + 1;
    this.#sent = lastSerial;
    this.#bus = bus;
    this.#self = self;
    this.#other = other;
  }

  send(message: PeerMessage): void {
    if (this.#waiting.push(message) === 1) this.#bus.afterBatch(() => this.#flush());
  }

  listen(receive: (message: PeerMessage) => void): void {
    this.#receive = receive;
  }

  onLoss(listener: () => void): void {
    this.#onLoss = listener;
  }

  /** Drops what is unsent, and returns the last serial that it has used. */
  close(): number {
    this.#waiting = [];
    return this.#sent;
  }

  accept(frame: Buffer): void {
    const kind = frame.readUInt8(1);
    const serial = frame.readUIntBE(18, 6);
    // A repeat, or a latecomer that was already given up: either would break the order.
    if (serial <= this.#received) return;
    // A second opening shows that the other end has forgotten the link, and the calls on it.
    const hasGap = kind & OPENING ? this.#received > 0 : serial !== this.#received + 1;
    this.#received = serial;
    if (hasGap) {
      this.#pieces = undefined;
      this.#publish(LOSS, new Uint8Array());
    }
    if (hasGap || kind & LOSS) this.#onLoss?.();

    if (kind & FIRST) this.#pieces = [];
    this.#pieces?.push(frame.subarray(HEADER_BYTES));
    if (!(kind & LAST) || !this.#pieces) return;
    const packed =
      this.#pieces.length > 1 ? Buffer.concat(this.#pieces) : frame.subarray(HEADER_BYTES);
    this.#pieces = undefined;
    for (const message of unpack(packed) as PeerMessage[]) this.#receive?.(message);
  }

  #flush(): void {
    if (this.#waiting.length === 0) return;
    const packed = packToSharedBuffer(this.#waiting);
    this.#waiting = [];
    const pieceBytes = this.#bus.maxPayload - HEADER_BYTES;
    for (let start = 0; start < packed.length; start += pieceBytes) {
      const end = start + pieceBytes;
      this.#publish(
        (start === 0 ? FIRST : 0) | (end >= packed.length ? LAST : 0),
        packed.subarray(start, end),
      );
    }
  }

  #publish(kind: number, piece: Uint8Array): void {
    const frame = Buffer.allocUnsafe(HEADER_BYTES + piece.length);
    frame.writeUInt8(WIRE_VERSION, 0);
    frame.writeUInt8(++this.#sent === this.#firstSerial ? kind | OPENING : kind, 1);
    frame.write(this.#self, 2, 16, 'latin1');
    frame.writeUIntBE(this.#sent, 18, 6);
    frame.set(piece, HEADER_BYTES);
    this.#bus.publish(subjectOf(this.#other), frame);
  }
}

/** This node's links to the others, each named by the process id at its far end. */
export class BusLinks {
  readonly #links = new Map<string, BusLink>();
  /** Returns the link to a process, which is made first if there is none. */
  readonly open: (processId: string) => BusLink;
  readonly close: () => void;
  /** A forgotten node may come back, and would drop serials that it has seen. New links start here. */
  #lastForgottenSerial = 0;

  /** `onLink` sees each link before anything has travelled over it. */
  constructor(bus: Bus, self: string, onLink: (processId: string, link: BusLink) => void) {
    this.open = (processId) =>
      entryOf(this.#links, processId, () => {
        const link = new BusLink(bus, self, processId, this.#lastForgottenSerial);
        onLink(processId, link);
        return link;
      });
    this.close = bus.subscribe(subjectOf(self), (bytes) => {
      const frame = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
      if (frame.length < HEADER_BYTES || frame.readUInt8(0) !== WIRE_VERSION) return;
      this.open(frame.toString('latin1', 2, 18)).accept(frame);
    });
  }

  /** Nothing more may be sent over the link. Later traffic makes a new one. */
  forget(processId: string): void {
    const lastSerial = this.#links.get(processId)?.close() ?? 0;
    this.#lastForgottenSerial = Math.max(this.#lastForgottenSerial, lastSerial);
    this.#links.delete(processId);
  }
}

function subjectOf(processId: string): string {
  return `node.${processId}`;
}
