import { systemClock as clock } from '../../lib/clock.js';
import { MeshError } from '../../model/errors.js';
import { defineFormat } from '../ports/format.js';
import type { LogRecord, StateChange } from '../ports/index.js';
import type { LogBounds } from '../ports/log-bounds.js';
import type { StreamLocation } from './layout.js';
import type { StoredMessage } from './stream.js';

// An actor's log and state are one chain of commits, each conditional on the one before. Under the
// actor's subject, `chain.log` has the commits with records and `chain.state` the others, so that
// each kind can be purged by itself. `part.log` and `part.state` hold bodies too large for one message.

type CommitKind = 'log' | 'state';

export interface LogHead extends LogBounds {
  /** No record is in a commit before this sequence. */
  readonly fromSequence: number;
}

/** All that the next owner must know, repeated in every commit so that the last one is enough. */
export interface ChainHead {
  readonly epoch: number;
  readonly log: LogHead;
  readonly wakeAtMs: number;
  /** Of the actor's entry in the wake index. */
  readonly wakeSequence: number;
  /** Set by `forget` and by `destroy`, until the next claim. */
  readonly isStateGone: boolean;
  readonly isLogGone: boolean;
}

export interface CommitBody {
  readonly records: readonly Uint8Array[];
  readonly puts: StateChange['puts'];
  readonly deletes: StateChange['deletes'];
}

export type RecordPosition = Omit<LogRecord, 'bytes'> & { readonly firstByte: number };

export interface Commit {
  readonly head: ChainHead;
  readonly previous: number;
  /** The commit from which on the state must be read; null if this one holds all of it. */
  readonly snapshot: number | null;
  readonly records: readonly RecordPosition[];
  /** The body itself, or the sequences of its parts. */
  readonly body: Uint8Array | readonly number[];
}

export type StoredCommit = Commit & { readonly sequence: number };

/** `write` makes the bytes unique. */
const commitFormat = defineFormat<Commit & { write: string }>('a commit', 1);
const bodyFormat = defineFormat<CommitBody>("a commit's body", 1);

/** More than a commit takes apart from its body and its list of records. */
const COMMIT_OVERHEAD_BYTES = 512;
const RECORD_OVERHEAD_BYTES = 96;
/** Parts on their way at once. A server cuts off a client that is 64 MiB behind. */
const PARTS_IN_FLIGHT = 4;

export function chainFilter({ subject }: StreamLocation, kind: CommitKind | '*' = '*'): string {
  return `${subject}.chain.${kind}`;
}

export function decodeCommit({ sequence, bytes }: StoredMessage): StoredCommit {
  return { ...commitFormat.decode(bytes), sequence };
}

/** The lowest sequence that belongs to the commit. */
export function firstSequenceOf({ body, sequence }: StoredCommit): number {
  return body instanceof Uint8Array ? sequence : Math.min(...body);
}

/** Resolves to undefined if the chain has moved on. Parts count only once a commit names them. */
export async function writeCommit(
  location: StreamLocation,
  fields: Omit<Commit, 'body'>,
  content: CommitBody,
): Promise<{ commit: StoredCommit; bytes: number } | undefined> {
  const { stream, subject } = location;
  const kind = fields.records.length > 0 ? 'log' : 'state';
  const bytes = bodyFormat.encode(content);
  const room =
    stream.maxPayload - COMMIT_OVERHEAD_BYTES - fields.records.length * RECORD_OVERHEAD_BYTES;
  const body =
    bytes.length <= room
      ? bytes
      : await mapInBatches(split(bytes, stream.maxPayload), (part) =>
          stream.append(`${subject}.part.${kind}`, part),
        );
  const message = commitFormat.encode({ ...fields, body, write: clock.randomId() });
  const condition = { filter: chainFilter(location), sequence: fields.previous };
  const sequence = await stream.appendIf(chainFilter(location, kind), message, condition);
  return sequence === undefined
    ? undefined
    : { commit: { ...fields, body, sequence }, bytes: bytes.length };
}

export async function readBody(
  { stream, subject }: StreamLocation,
  { body }: Commit,
): Promise<CommitBody> {
  if (body instanceof Uint8Array) return bodyFormat.decode(body);
  const parts = await mapInBatches(body, async (sequence) => {
    const [part] = await stream.page(`${subject}.part.*`, sequence, 1);
    if (part?.sequence !== sequence) throw brokenChain(subject, `its part ${sequence} is missing`);
    return part.bytes;
  });
  return bodyFormat.decode(Buffer.concat(parts));
}

/** A new owner's purge does this to a deposed reader. If it lasts, JetStream has lost a message. */
export function brokenChain(subject: string, cause: string): MeshError {
  return new MeshError('UNAVAILABLE', `the chain ${subject} does not continue: ${cause}`);
}

function split(bytes: Uint8Array, size: number): Uint8Array[] {
  return Array.from({ length: Math.ceil(bytes.length / size) }, (_, index) =>
    bytes.subarray(index * size, (index + 1) * size),
  );
}

async function mapInBatches<Item, Result>(
  items: readonly Item[],
  run: (item: Item) => Promise<Result>,
): Promise<Result[]> {
  const results: Result[] = [];
  for (let start = 0; start < items.length; start += PARTS_IN_FLIGHT) {
    results.push(...(await Promise.all(items.slice(start, start + PARTS_IN_FLIGHT).map(run))));
  }
  return results;
}
