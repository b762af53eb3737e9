import type { Readable } from 'node:stream';
import type { ChannelModel, Message } from 'amqplib';

// The driver rounds a 64-bit integer in a header to a double. Its digits are taken from the socket.

/** A frame has a type, a channel and a length, then its payload, and a last byte. */
const FRAME_HEAD_BYTES = 7;
const CONTENT_HEADER = 2;
const INT64_TAGS = Buffer.from('lL');

/**
 * To be called before anything is consumed, on a connection that only consumes. The result takes
 * each message in turn, and puts a bigint in the place of each rounded number.
 */
export function exactHeaders(model: ChannelModel): (message: Message) => void {
  const frames: Buffer[] = [];
  let rest: Buffer = Buffer.alloc(0);
  let skip = 0;
  (model.connection as unknown as { stream: Readable }).stream.on('data', (chunk: Buffer) => {
    const bytes = rest.length > 0 ? Buffer.concat([rest, chunk]) : chunk;
    let at = skip;
    while (at + FRAME_HEAD_BYTES <= bytes.length) {
      const end = at + FRAME_HEAD_BYTES + bytes.readUInt32BE(at + 3) + 1;
      if (bytes[at] === CONTENT_HEADER) {
        if (end > bytes.length) break;
        frames.push(bytes.subarray(at, end));
      }
      at = end;
    }
    skip = Math.max(0, at - bytes.length);
    rest = bytes.subarray(at);
  });

  return ({ properties }) => {
    const frame = frames.shift();
    if (frame && properties.headers) restoreIn(properties.headers, frame, { at: 0 });
  };
}

function restoreIn(table: Record<string, unknown>, frame: Buffer, cursor: { at: number }): void {
  for (const [name, value] of Object.entries(table)) {
    if (typeof value === 'number' && Math.abs(value) > Number.MAX_SAFE_INTEGER)
      table[name] = nextInteger(value, frame, cursor) ?? value;
    else if (typeof value === 'object' && value !== null && !Buffer.isBuffer(value))
      restoreIn(value as Record<string, unknown>, frame, cursor);
  }
}

/** The next integer in the frame that rounds to the value. There is none if a double was sent. */
function nextInteger(value: number, frame: Buffer, cursor: { at: number }): bigint | undefined {
  for (let step = 0; step < frame.length; step++) {
    const at = (cursor.at + step) % frame.length;
    if (at + 9 > frame.length || !INT64_TAGS.includes(frame.readUInt8(at))) continue;
    const exact = frame.readBigInt64BE(at + 1);
    if (Number(exact) !== value) continue;
    cursor.at = at + 9;
    return exact;
  }
  return undefined;
}
