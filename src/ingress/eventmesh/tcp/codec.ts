import { z } from 'zod';
import { toJson } from '../../../lib/json/numbers.js';
import { MeshError } from '../../../model/errors.js';
import { validFields } from '../../../model/validate.js';
import { concat, parseJson } from '../../json.js';

// A frame is the magic, a length, the header's length, the header in JSON, and the body.

const MAGIC = Buffer.from('EventMesh0000');
const PREFIX_BYTES = MAGIC.length + 8;
/** What the length counts besides the header and the body: in Java since 1.9, and before or in Go. */
const OVERHEADS = { current: 13, early: 8 };

/** EventMesh's own limit, which its clients apply too. */
const LENGTH_MAX = 4 * 1024 * 1024;
/** The first frame comes before authentication, so it may only fit a hello with a long token. */
const FIRST_LENGTH_MAX = 64 * 1024;

export type LengthFormat = keyof typeof OVERHEADS;

const headerSchema = z.object({
  cmd: z.string(),
  seq: z.string().max(256).nullish(),
  properties: z.record(z.string(), z.unknown()).nullish(),
});

export interface TcpFrame {
  readonly header: z.output<typeof headerSchema>;
  readonly body: Buffer;
}

export interface OutgoingHeader {
  readonly cmd: string;
  readonly code: number;
  readonly desc?: string;
  readonly seq: string | null | undefined;
  readonly properties?: Readonly<Record<string, string>>;
}

const malformed = (cause: string) => new MeshError('INVALID_REQUEST', `invalid frame: ${cause}`);

export function encodeFrame(
  lengthFormat: LengthFormat,
  header: OutgoingHeader,
  body: string | Uint8Array = '',
): Buffer {
  const text = toJson({ properties: {}, ...header, command: header.cmd });
  const frame = concat([MAGIC, '\0'.repeat(PREFIX_BYTES - MAGIC.length), text, body]);
  // The Java client applies the limit to the whole frame.
  if (frame.length > LENGTH_MAX)
    throw new MeshError('EVENT_TOO_LARGE', `too large for a TCP frame (max ${LENGTH_MAX} bytes)`);
  frame.writeUInt32BE(frame.length - PREFIX_BYTES + OVERHEADS[lengthFormat], MAGIC.length);
  frame.writeUInt32BE(Buffer.byteLength(text), MAGIC.length + 4);
  return frame;
}

/** They become an event's attributes, and a Java client may put a `long` there. */
const PROPERTIES = new Set(['properties']);

/** Cuts a connection's bytes into frames. It holds only bytes that have come, never what a length promises. */
export class FrameReader {
  /** The first frame decides it. */
  lengthFormat: LengthFormat | undefined;
  /** Frames are views of it, so bytes that have been written are never written over. */
  #buffer: Buffer = Buffer.alloc(0);
  #start = 0;
  #end = 0;

  get heldBytes(): number {
    return this.#end - this.#start;
  }

  /** The frames that the chunk completes. Throws, after those before it, at one that is malformed. */
  *read(chunk: Buffer): Generator<TcpFrame> {
    this.#append(chunk);
    for (let frame; (frame = this.#next());) yield frame;
    // An idle connection should not keep the buffer of its last frame.
    if (this.#start === this.#end) this.#use(Buffer.alloc(0), 0);
  }

  #append(chunk: Buffer): void {
    const held = this.heldBytes;
    if (held === 0) return this.#use(chunk, chunk.length);
    if (this.#end + chunk.length > this.#buffer.length) {
      // By doubling, so that a frame which trickles in is not copied again for each byte.
      const larger = Buffer.allocUnsafe(2 * held + chunk.length);
      this.#use(larger, this.#buffer.copy(larger, 0, this.#start, this.#end));
    }
    this.#end += chunk.copy(this.#buffer, this.#end);
  }

  #use(buffer: Buffer, end: number): void {
    [this.#buffer, this.#start, this.#end] = [buffer, 0, end];
  }

  #next(): TcpFrame | undefined {
    const bytes = this.#buffer.subarray(this.#start, this.#end);
    const known = Math.min(bytes.length, MAGIC.length);
    if (MAGIC.compare(bytes, 0, known, 0, known) !== 0)
      throw malformed('it must start with EventMesh0000');
    if (bytes.length < MAGIC.length + 4) return undefined;
    const length = bytes.readUInt32BE(MAGIC.length);
    const max = this.lengthFormat ? LENGTH_MAX : FIRST_LENGTH_MAX;
    if (length > max) throw malformed(`it is longer than ${max} bytes`);
    if (bytes.length < PREFIX_BYTES) return undefined;

    const bodyStart = PREFIX_BYTES + bytes.readUInt32BE(MAGIC.length + 4);
    const endBy = (lengthFormat: LengthFormat) => PREFIX_BYTES + length - OVERHEADS[lengthFormat];
    if (bodyStart > endBy(this.lengthFormat ?? 'early'))
      throw malformed('its header is longer than itself');
    if (bytes.length < endBy(this.lengthFormat ?? 'current')) return undefined;
    // The formats differ by five bytes, and a hello's JSON does not parse without its last five.
    this.lengthFormat ??= isWhole(bytes, bodyStart, endBy('current')) ? 'current' : 'early';
    const end = endBy(this.lengthFormat);
    if (bytes.length < end) return undefined;

    this.#start += end;
    const header = parseJson(
      bytes.subarray(PREFIX_BYTES, bodyStart),
      "a frame's header",
      PROPERTIES,
    );
    return { header: validFields(headerSchema, header), body: bytes.subarray(bodyStart, end) };
  }
}

function isWhole(bytes: Buffer, start: number, end: number): boolean {
  if (end <= start) return end === start;
  try {
    JSON.parse(bytes.toString('utf8', start, end));
    return true;
  } catch {
    return false;
  }
}
