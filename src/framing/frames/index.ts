import { abortable } from '../abort.js';
import { FramingError } from '../errors.js';
import { readVarint } from '../indexes.js';
import { readJson } from '../json.js';
import { checkLimit, type FramingLimits, limitsOf } from '../limits.js';
import {
  type Format,
  FORMATS,
  type FrameIdentity,
  type JsonValue,
  type Resolver,
  type SchemaSource,
} from '../schema.js';
import { inflate } from './inflate.js';
import {
  findHeader,
  type ParsedFrame,
  type KafkaHeader,
  parseConfluent,
  parseGlue,
  parseWithHeader,
  type ParseOptions,
} from './layout.js';
import { resolveSource } from './resolve.js';

export type { KafkaHeader } from './layout.js';

const MODES = ['confluent', 'confluent-header', 'glue'] as const;
export type FrameMode = (typeof MODES)[number];

/** Compiled schemas that one decoder keeps. Past it, the oldest goes. */
const COMPILED_MAX = 1000;

/** docs/framing-library.md describes each option. */
export interface FrameOptions {
  readonly mode: FrameMode;
  readonly format: Format;
  readonly resolver: Resolver;
  readonly registry?: string;
  readonly field?: 'key' | 'value';
  readonly prefixFallback?: boolean;
  readonly countMapEntries?: boolean;
  readonly limits?: Partial<FramingLimits>;
}

interface FrameContent {
  readonly value: JsonValue;
  readonly messageIndexes?: readonly number[];
  readonly messageType?: string;
}

export type Decoded = FrameIdentity & FrameContent;

type ReadBody = (body: Uint8Array, indexes: readonly number[] | undefined) => FrameContent;

/** Decodes the keys, or the values, of one mode and one format from one registry. */
export class FrameDecoder {
  readonly #options: Omit<FrameOptions, 'limits'>;
  readonly #parseOptions: ParseOptions;
  /** By id, GUID or UUID alone, since the namespace and the format are the decoder's own. */
  readonly #compiled = new Map<number | string, ReadBody>();

  constructor(options: FrameOptions) {
    const { mode, format, resolver } = options;
    if (!MODES.includes(mode)) throw new TypeError(`mode must be one of ${MODES.join(', ')}`);
    if (!FORMATS.includes(format))
      throw new TypeError(`format must be one of ${FORMATS.join(', ')}`);
    if (typeof resolver !== 'function') throw new TypeError('resolver must be a function');
    this.#options = { ...options };
    this.#parseOptions = { isProtobuf: format === 'PROTOBUF', limits: limitsOf(options.limits) };
  }

  /** Null for a tombstone. */
  async decode(
    bytes: Uint8Array | null | undefined,
    { headers = [], signal }: { headers?: readonly KafkaHeader[]; signal?: AbortSignal } = {},
  ): Promise<Decoded | null> {
    signal?.throwIfAborted();
    if (!bytes) return null;
    const { limits } = this.#parseOptions;
    checkLimit(limits, 'maxFrameBytes', bytes.length);
    const frame = this.#parse(bytes, headers);
    const { identity, indexes, isCompressed } = frame;
    const key = 'id' in identity ? identity.id : 'guid' in identity ? identity.guid : identity.uuid;

    let { body } = frame;
    let read = this.#compiled.get(key);
    if (!read) {
      // The caller may change its bytes while we wait.
      body = new Uint8Array(body);
      read = await this.#prepare(key, identity, signal);
      signal?.throwIfAborted();
    }
    return Object.assign(read(isCompressed ? inflate(body, limits) : body, indexes), identity);
  }

  #parse(bytes: Uint8Array, headers: readonly KafkaHeader[]): ParsedFrame {
    const { mode, field = 'value', prefixFallback } = this.#options;
    if (mode === 'glue') return parseGlue(bytes);
    if (mode === 'confluent') return parseConfluent(bytes, this.#parseOptions);
    const name = `__${field}_schema_id`;
    const header = findHeader(headers, name, this.#parseOptions.limits);
    if (header) return parseWithHeader(bytes, header, this.#parseOptions);
    if (prefixFallback) return parseConfluent(bytes, this.#parseOptions);
    throw new FramingError('MISSING_SCHEMA_HEADER', `the record has no header ${name}`);
  }

  /** Each read asks by itself, with its own signal, so that one read's abort or failure affects no other. */
  async #prepare(
    key: number | string,
    identity: FrameIdentity,
    signal: AbortSignal | undefined,
  ): Promise<ReadBody> {
    const { resolver, registry, format } = this.#options;
    const { limits } = this.#parseOptions;
    const source = await resolveSource(identity, { resolver, registry, format, signal, limits });
    const compile = await abortable(this.#loadCompiler(), signal);
    const read = this.#compiled.get(key) ?? compile(source);
    this.#compiled.set(key, read);
    const [oldest = key] = this.#compiled.keys();
    if (this.#compiled.size > COMPILED_MAX) this.#compiled.delete(oldest);
    return read;
  }

  async #loadCompiler(): Promise<(source: SchemaSource) => ReadBody> {
    const { mode, format, countMapEntries = false } = this.#options;
    const { limits } = this.#parseOptions;
    if (format === 'JSON') {
      // The text is for the mesh, which passes it on. It is not enumerable, so as not to be logged twice.
      return () => (body) =>
        Object.defineProperty(readJson(body, limits), 'json', { enumerable: false });
    }
    if (format === 'AVRO') {
      const { compileAvro } = await import('../avro/index.js');
      return (source) => {
        const read = compileAvro(source, { hasBareBytes: mode !== 'glue' });
        return (body) => ({ value: read(body, limits) });
      };
    }
    const { ProtobufSchema } = await import('../protobuf/index.js');
    return (source) => {
      const schema = new ProtobufSchema(source);
      return (body, indexes) => {
        const [index, start] = indexes ? [0, 0] : readVarint(body, 0);
        const { name, read } = indexes
          ? schema.atPath(indexes, countMapEntries)
          : schema.atGlueIndex(index);
        return {
          value: read(body.subarray(start), limits),
          messageIndexes: indexes ?? [index],
          messageType: name,
        };
      };
    };
  }
}
