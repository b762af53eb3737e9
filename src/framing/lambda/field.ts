import { FramingError } from '../errors.js';
import { checkLimit, type FramingLimits, limitsOf } from '../limits.js';
import type { FieldConfig, ParserSchema } from './config.js';
import { type FieldContext, type DecodedField, type DecodeField, decoderFor } from './decoders.js';

const BASE64 = /^[A-Za-z0-9+/]*={0,2}$/;

/** Reads the keys, or the values, of records: from Base64 through decoding to the application's parser. */
export class FieldReader {
  readonly limits: FramingLimits;
  readonly #name: 'key' | 'value';
  readonly #decode: DecodeField;
  readonly #parser: ParserSchema['~standard'] | undefined;

  constructor(name: 'key' | 'value', config: FieldConfig = {}) {
    this.limits = limitsOf(config.limits);
    this.#name = name;
    this.#decode = decoderFor(config, name, this.limits);
    this.#parser = config.parserSchema?.['~standard'];
  }

  async read(base64: unknown, context: FieldContext): Promise<unknown> {
    const { signal } = context;
    signal?.throwIfAborted();
    if (base64 === null || base64 === undefined) return base64;
    if (base64 === '' && this.#name === 'key') return undefined;
    const { value } = await this.decode(base64, context);
    signal?.throwIfAborted();
    return this.#parser ? parse(this.#parser, value) : value;
  }

  /** Only the decoding, of a field that is there. */
  decode(base64: unknown, context: FieldContext): DecodedField | Promise<DecodedField> {
    return this.#decode(this.#bytesOf(base64), context);
  }

  #bytesOf(base64: unknown): Uint8Array {
    if (typeof base64 === 'string') {
      checkLimit(this.limits, 'maxFrameBytes', Buffer.byteLength(base64, 'base64'));
      if (base64.length % 4 === 0 && BASE64.test(base64)) return Buffer.from(base64, 'base64');
    }
    throw new FramingError(
      'BAD_PAYLOAD',
      `the ${this.#name} is not standard Base64 with its padding`,
    );
  }
}

function parse(parser: ParserSchema['~standard'], value: unknown): unknown {
  let cause: unknown;
  try {
    const result = parser.validate(value);
    if ('then' in result) {
      Promise.resolve(result).catch(() => undefined);
      throw new TypeError('the parser must be synchronous');
    }
    if (!result.issues) return result.value;
    cause = result.issues;
  } catch (error) {
    cause = error;
  }
  throw new FramingError('VALIDATION_FAILED', 'the parser refused the value', { cause });
}
