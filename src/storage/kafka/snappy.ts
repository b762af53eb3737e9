import { compressionsAlgorithms } from '@platformatic/kafka';

/** Java's producer writes this, two versions, and then blocks that each follow their length. */
const FRAMED = Buffer.from('\x82SNAPPY\0', 'latin1');
const HEADER_BYTES = 16;
const LENGTH_BYTES = 4;

const { snappy } = compressionsAlgorithms;
const decompressBlock = snappy.decompressSync;

function decompressSync(given: Parameters<typeof decompressBlock>[0]): Buffer {
  const bytes = Buffer.isBuffer(given) ? given : given.buffer;
  if (!bytes.subarray(0, FRAMED.length).equals(FRAMED)) return decompressBlock(bytes);
  const blocks: Buffer[] = [];
  for (let end = HEADER_BYTES; end < bytes.length;) {
    const start = end + LENGTH_BYTES;
    end = start + bytes.readUInt32BE(end);
    blocks.push(decompressBlock(bytes.subarray(start, end)));
  }
  return Buffer.concat(blocks);
}

/** The client reads only a bare block, and takes no codec but those in its own table. */
export function acceptFramedSnappy(): void {
  Object.assign(snappy, { decompressSync });
}
