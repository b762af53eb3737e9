import { FramingError } from '../framing/errors.js';
import type { FieldConfig } from '../framing/lambda/config.js';
import { FieldReader } from '../framing/lambda/field.js';
import { keyOf, type Resolver, type Schema, type SchemaRef } from '../framing/schema.js';
import { messageOf } from '../lib/errors.js';
import { asBuffer } from '../lib/json/text.js';
import { MeshError, toErrorBody } from '../model/errors.js';
import { splitMembers, UNLIMITED } from '../model/event/index.js';
import { lambdaHeadersOf } from '../model/event/kafka.js';
import type { DecodeOutcome, Framing } from '../model/framing.js';
import { schemaNamer, textOf, withData } from './decoded-event.js';
import { type DecodeBatch, type DecodeBatchResult, OUTPUT_BYTES_MAX } from './protocol.js';

const NO_BYTES = new Uint8Array();

/** Decodes the events of one framing, a batch at a time, and keeps what it has compiled. */
export function eventReader(framing: Framing) {
  const { mode } = framing;
  let schemas = new Map<string, Schema | null>();
  let missing: SchemaRef | null = null;
  const resolver: Resolver = (ref) => {
    const found = schemas.get(keyOf(ref));
    if (found === undefined) missing = ref;
    return found ?? undefined;
  };
  const field = new FieldReader('value', { ...framing, type: mode, resolver } as FieldConfig);
  const nameSchema = schemaNamer(framing);

  return async (batch: DecodeBatch): Promise<DecodeBatchResult> => {
    schemas = new Map(batch.schemas);
    const outcomes: DecodeOutcome[] = [];
    let bytes = 0;
    for (const json of batch.events) {
      const outcome = await decode(json).catch(failureOf);
      const wanted = missing;
      missing = null;
      if (wanted) return { outcomes, wanted };
      const isEvent = outcome instanceof Uint8Array;
      outcomes.push(isEvent && batch.checksOnly ? NO_BYTES : outcome);
      if (isEvent && (bytes += outcome.length) >= OUTPUT_BYTES_MAX) break;
    }
    return { outcomes, wanted: null };
  };

  async function decode(json: Uint8Array): Promise<Uint8Array> {
    const members = splitMembers(json, UNLIMITED);
    const member = (name: string): unknown => {
      const text = members.get(name);
      return text ? JSON.parse(asBuffer(text).toString()) : null;
    };
    const base64 = member('data_base64');
    if (typeof base64 !== 'string') {
      const data = member('data');
      const isTombstone = data === null;
      const isDecoded = mode === 'json' || (mode === 'text' && typeof data === 'string');
      if (isTombstone || isDecoded) return json;
      throw new MeshError(
        'BAD_PAYLOAD',
        'the data is JSON, but this topic takes bytes: send data_base64, or use binary mode with a Content-Type that is not JSON',
      );
    }
    const content = await field.decode(base64, {
      headers: mode === 'confluent-header' ? lambdaHeadersOf(member('kafkaheaders')) : [],
      schemaId: member('kafkaschemaid'),
    });
    return withData(members, textOf(content), nameSchema(content));
  }
}

/** A bug fails its record like any other fault, since trying again would hold up all the others. */
export function failureOf(error: unknown) {
  return toErrorBody(
    error instanceof MeshError
      ? error
      : new MeshError(error instanceof FramingError ? error.code : 'INTERNAL', messageOf(error)),
  );
}
