import type { ErrorBody } from './errors.js';

export const FRAME_MODES = ['confluent', 'confluent-header', 'glue'] as const;
export const SCHEMA_FORMATS = ['AVRO', 'PROTOBUF', 'JSON'] as const;
export const FRAMING_LIMITS = [
  'maxFrameBytes',
  'maxInflatedBytes',
  'maxIndexCount',
  'maxDepth',
  'maxItems',
  'maxHeaders',
  'maxSchemaBytes',
  'maxReferences',
] as const;

/** The registry that `/admin/schemas` fills. */
export const OWN_REGISTRY = 'mesh';
/** A schema that the mesh stores is one value of the meta store, which NATS limits to 1 MiB. */
export const STORED_SCHEMA_BYTES_MAX = 512 * 1024;

export type SchemaFormat = (typeof SCHEMA_FORMATS)[number];

/** How the bytes in a topic's events are read. docs/framing.md describes each field. */
export type Framing = {
  readonly validate?: boolean;
  readonly limits?: Partial<Record<(typeof FRAMING_LIMITS)[number], number>>;
} & (
  | {
      readonly mode: (typeof FRAME_MODES)[number];
      readonly format: SchemaFormat;
      readonly registry?: string;
      readonly prefixFallback?: boolean;
      readonly countMapEntries?: boolean;
    }
  | { readonly mode: 'text' | 'json' }
  | { readonly mode: 'avro'; readonly schema: string }
  | { readonly mode: 'protobuf'; readonly schema: string; readonly messageType?: string }
);

export interface DecodeJob {
  readonly tenant: string;
  readonly framing: Framing;
  /** The JSON text of each. */
  readonly events: readonly Uint8Array[];
  /** Only the failures are wanted, so the decoded events come back empty. */
  readonly checksOnly?: boolean;
}

/** The decoded event, or why it never can be decoded. */
export type DecodeOutcome = Uint8Array | ErrorBody;

export interface DecodeResult {
  /** Of the first events. There may be fewer than were given, but none only with an obstacle. */
  readonly outcomes: readonly DecodeOutcome[];
  /** What keeps the next event from being decoded for now, such as a registry that is down. */
  readonly obstacle?: ErrorBody;
}

export type Decode = (job: DecodeJob) => Promise<DecodeResult>;
