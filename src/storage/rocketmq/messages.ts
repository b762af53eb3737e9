import type { BrokerRecord } from '../ports/index.js';
import { bigEndian, ByteReader } from './bytes.js';
import { type Compression, decompress } from './decompress.js';
import { contentOf, type RocketMqMessage, propertiesIn } from './properties.js';

// The two layouts of a message: the short one in a batch, and the one in which a broker stores it.

/** The lengths, and three fields that we leave at zero: magic number, checksum and the user's flag. */
export const BATCH_ENTRY_BYTES = 22;
const UNUSED_FIELDS = Buffer.alloc(12);
/** The second marks a message whose topic's length takes two bytes. */
const MAGIC = [-626_843_481, -626_843_477];
const FLAG = { compressed: 0x01, bornInV6: 0x10, storedInV6: 0x20, holdsBatch: 0x40 };
/** By bits 8 to 10 of the flags. Old producers leave them empty, and use zlib. */
const COMPRESSIONS: readonly Compression[] = ['deflate', 'lz4', 'zstd'];

export function encodeBatch(messages: readonly RocketMqMessage[]): Buffer {
  return Buffer.concat(
    messages.flatMap(({ body, properties }) => [
      bigEndian(BATCH_ENTRY_BYTES + body.length + properties.length, 4),
      UNUSED_FIELDS,
      bigEndian(body.length, 4),
      body,
      bigEndian(properties.length, 2),
      properties,
    ]),
  );
}

function decodeBatch(batch: Buffer): RocketMqMessage[] {
  const reader = new ByteReader(batch);
  const messages: RocketMqMessage[] = [];
  while (reader.left > 0) {
    reader.take(4 + UNUSED_FIELDS.length);
    const body = reader.take(reader.int32());
    messages.push({ body, properties: reader.take(reader.unsigned(2)) });
  }
  return messages;
}

/** The records of each stored message in turn, so that a reader can stop before it inflates them all. */
export function* decodeStored(bytes: Buffer): Generator<BrokerRecord[]> {
  const all = new ByteReader(bytes);
  while (all.left > 0) yield recordsOf(new ByteReader(all.take(all.int32() - 4)));
}

function recordsOf(reader: ByteReader): BrokerRecord[] {
  const version = MAGIC.indexOf(reader.int32());
  if (version < 0) throw new RangeError('a message is in an unknown format');
  reader.take(4 + 4 + 4); // Checksum, queue, the user's flag.
  const offset = reader.int64();
  reader.take(8); // Its place in the broker's one log.
  const flags = reader.int32();
  reader.take(8 + (flags & FLAG.bornInV6 ? 20 : 8)); // The producer's time and address.
  const timeMs = reader.int64();
  reader.take((flags & FLAG.storedInV6 ? 20 : 8) + 4 + 8); // Address, retries, transaction.
  const stored = reader.take(reader.int32());
  reader.take(reader.unsigned(version === 0 ? 1 : 2)); // The topic.
  const properties = propertiesIn(reader.take(reader.unsigned(2)));

  const compression = COMPRESSIONS[(flags >> 8) & 7] ?? 'deflate';
  const body = flags & FLAG.compressed ? decompress(compression, stored) : stored;
  // It is passed on as it is, since an error would stop its partition for good.
  if (!body) properties.set('content-encoding', compression);
  if (!body || !(flags & FLAG.holdsBatch))
    return [{ offset, timeMs, ...contentOf(body ?? stored, properties) }];
  return decodeBatch(body).map((message, index) => ({
    offset: offset + index,
    timeMs,
    ...contentOf(message.body, propertiesIn(message.properties)),
  }));
}
