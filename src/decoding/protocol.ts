import type { Format, Schema, SchemaRef, SchemaSource } from '../framing/schema.js';
import type { DecodeOutcome, Framing } from '../model/framing.js';

// What the pool and its threads say to each other. A thread knows no registry: when it meets a
// schema that it has not compiled, it stops and names it, so no thread ever waits for a lookup.

/** Past this much output, the rest of a job's events wait for the next. Small records can inflate. */
export const OUTPUT_BYTES_MAX = 16 * 1024 * 1024;

export interface DecodeBatch {
  /** Tasks with the same scope and framing may share compiled schemas. */
  readonly scope: string;
  readonly framing: Framing;
  readonly events: readonly Uint8Array[];
  readonly checksOnly: boolean;
  /** The answers to the job's lookups so far, by `keyOf`. Null for a schema that is not known. */
  readonly schemas: readonly (readonly [string, Schema | null])[];
}

export interface DecodeBatchResult {
  readonly outcomes: readonly DecodeOutcome[];
  /** What the next event needs. */
  readonly wanted: SchemaRef | null;
}

export interface Compilation {
  readonly format: Format;
  readonly source: SchemaSource;
  /** For Protobuf, a message that it must have. */
  readonly messageType?: string;
}
