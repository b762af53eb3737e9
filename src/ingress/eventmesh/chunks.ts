import { z } from 'zod';
import { parseExactly } from '../../lib/json/numbers.js';
import { metadataSchema } from '../../model/agents/a2a-schemas.js';
import { decodeFrame, encodeFrame } from '../../model/event/frame.js';

// The prompts and chunks of EventMesh's sessions, as JSON and as frames.

const PROMPT_FRAME = 1;
const CHUNK_FRAME = 2;
const DONE_FLAG = 0x01;

export const chunkSchema = z.object({
  seq: z.int32().default(0),
  chunk: z.string().nullable().default(''),
  done: z.boolean().default(false),
  error: z.string().nullable().default(null),
  eventType: z.string().nullable().default(null),
  meta: metadataSchema.nullable().default(null),
});
export type Chunk = z.output<typeof chunkSchema> & { readonly sessionId: string };

/** The last chunk of a stream that the agent did not end itself. */
export function failureChunk(sessionId: string, error: string): Chunk {
  return { sessionId, seq: -1, chunk: '', done: true, error, eventType: null, meta: null };
}

export function promptFrame(
  prompt: string,
  fields: { sid: string; replyTo: string; model: string | undefined },
): Buffer {
  const attributes = Object.entries(fields).flatMap(([name, value]) =>
    value === undefined ? [] : [[name, value] as const],
  );
  return encodeFrame({ type: PROMPT_FRAME, attributes, data: Buffer.from(prompt) });
}

export function chunkOfFrame(sessionId: string, bytes: Buffer): Chunk {
  try {
    const { type, flags = 0, seq, attributes, data } = decodeFrame(bytes);
    const { err: error, etype: eventType, meta = 'null' } = Object.fromEntries(attributes);
    const fields = {
      seq,
      chunk: data.toString(),
      done: (flags & DONE_FLAG) !== 0,
      error,
      eventType,
    };
    if (type === CHUNK_FRAME)
      return { sessionId, ...chunkSchema.parse({ ...fields, meta: parseExactly(meta) }) };
  } catch {
    // The caller is told below.
  }
  return failureChunk(sessionId, 'the agent sent something other than a chunk');
}
