import { cleaned, FramingError } from './errors.js';
import type { FramingLimits } from './limits.js';

export const FORMATS = ['AVRO', 'PROTOBUF', 'JSON'] as const;
export type Format = (typeof FORMATS)[number];

export type JsonValue =
  null | boolean | number | string | JsonValue[] | { [key: string]: JsonValue };

/** What a frame calls its schema. */
export type FrameIdentity =
  { readonly id: number } | { readonly guid: string } | { readonly uuid: string };

export interface SchemaReference {
  /** The Avro full name, the Protobuf import path or the JSON `$ref`. */
  readonly name: string;
  readonly subject: string;
  readonly version: number;
}

export type SchemaRef = (FrameIdentity | Omit<SchemaReference, 'name'>) & {
  /** The namespace that the decoder was given. An id means nothing without it. */
  readonly registry: string | undefined;
  /** The one that is expected. */
  readonly format: Format;
};

/** Equal for equal references, whatever the order of their fields. */
export const keyOf = (ref: SchemaRef): string => JSON.stringify(Object.entries(ref).sort());

export interface Schema {
  readonly format: Format;
  /** Its text; for Protobuf, the `.proto` source or a `FileDescriptorProto` in Base64. */
  readonly schema: string;
  readonly references?: readonly SchemaReference[];
  /** Glue's. Anything but `AVAILABLE` is refused. */
  readonly status?: string;
}

/** Undefined for a schema that is not known. It may be called many times at once. */
export type Resolver = (
  ref: SchemaRef,
  options: { signal?: AbortSignal },
) => Schema | undefined | Promise<Schema | undefined>;

/** A schema's text and those that it needs, each once and after all that it needs itself. */
export interface SchemaSource {
  readonly text: string;
  readonly dependencies: readonly { readonly name: string; readonly text: string }[];
}

/** Reads one whole payload into its canonical JSON form. */
export type ReadPayload = (payload: Uint8Array, limits: FramingLimits) => JsonValue;

/** Whatever goes wrong in a compiler is the schema's fault. */
export function compiling<T>(compile: () => T): T {
  try {
    return compile();
  } catch (error) {
    const cause = cleaned(error);
    throw new FramingError('BAD_SCHEMA', `the schema does not compile: ${cause.message}`, {
      cause,
    });
  }
}
