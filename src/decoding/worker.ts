// The tasks of the pool's threads.
import { move } from 'piscina';
import { compiling } from '../framing/schema.js';
import { packToSharedBuffer, unpack } from '../lib/msgpack.js';
import type { ErrorBody } from '../model/errors.js';
import { eventReader, failureOf } from './event-reader.js';
import type { DecodeBatch, Compilation } from './protocol.js';

/** Past this many, the one that was used longest ago goes. */
const READERS_MAX = 256;

const readers = new Map<string, ReturnType<typeof eventReader>>();

function readerFor({ scope, framing }: DecodeBatch) {
  const key = JSON.stringify([scope, framing]);
  const reader = readers.get(key) ?? eventReader(framing);
  readers.delete(key);
  readers.set(key, reader);
  const [oldest = key] = readers.keys();
  if (readers.size > READERS_MAX) readers.delete(oldest);
  return reader;
}

/** Takes a packed `DecodeBatch`, and gives a packed `DecodeBatchResult`. */
export async function decode(packed: ArrayBuffer): Promise<unknown> {
  const batch = unpack(Buffer.from(packed)) as DecodeBatch;
  const read = readerFor(batch);
  const result = await read(batch);
  return move(new Uint8Array(packToSharedBuffer(result)).buffer);
}

/** Gives the reason why the schema cannot be used, or null. */
export async function compile(compilation: Compilation): Promise<ErrorBody | null> {
  const { format, source, messageType } = compilation;
  try {
    if (format === 'JSON') compiling((): unknown => JSON.parse(source.text));
    if (format === 'AVRO') (await import('../framing/avro/index.js')).compileAvro(source);
    if (format === 'PROTOBUF') {
      const schema = new (await import('../framing/protobuf/index.js')).ProtobufSchema(source);
      if (messageType !== undefined) schema.named(messageType);
    }
    return null;
  } catch (error) {
    return failureOf(error);
  }
}
