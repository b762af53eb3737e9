import assert from 'node:assert/strict';
import { ignore } from '../../lib/async.js';
import { MeshError } from '../../model/errors.js';
import { checkClaim, checkHeld } from '../ports/fencing.js';
import type { Fence, LogRecord, StateChange, StateEntry } from '../ports/index.js';
import {
  type CommitBody,
  brokenChain,
  chainFilter,
  decodeCommit,
  firstSequenceOf,
  type ChainHead,
  type LogHead,
  readBody,
  type RecordPosition,
  type StoredCommit,
  writeCommit,
} from './commit.js';
import type { StreamLocation } from './layout.js';
import type { WakeIndex } from './wake-index.js';

/** A new owner reads the commits since the last snapshot, so these bound the time of a hand-off. */
const SNAPSHOT_EVERY_COMMITS = 256;
const SNAPSHOT_EVERY_BYTES = 4 * 1024 * 1024;
/** A large state is stored whole less often, so that its share of each commit stays at this. */
const SNAPSHOT_BYTES_PER_COMMIT = 512;
/** A deposed owner that has not noticed yet may get its write in between our read and our claim. */
const CLAIM_TRIES = 20;

export const EMPTY_LOG: LogHead = {
  firstOffset: 0,
  endOffset: 0,
  firstByte: 0,
  endByte: 0,
  oldestMs: Infinity,
  newestMs: 0,
  fromSequence: 0,
};

const NEW_HEAD: ChainHead = {
  epoch: 0,
  log: EMPTY_LOG,
  wakeAtMs: Infinity,
  wakeSequence: 0,
  isStateGone: false,
  isLogGone: false,
};

export interface ChainWrite {
  readonly head?: Partial<ChainHead>;
  readonly records?: readonly LogRecord[];
  readonly change?: StateChange;
  /** Stores the whole state, after which no earlier commit is needed for it. */
  readonly asSnapshot?: boolean;
}

export async function readLastCommit(location: StreamLocation): Promise<StoredCommit | undefined> {
  const message = await location.stream.last(chainFilter(location));
  return message && decodeCommit(message);
}

/** Nothing is left of the actor but this commit, which is about to be purged. */
export function isDeleted({ isStateGone, log }: ChainHead): boolean {
  return isStateGone && log.endOffset === 0;
}

/**
 * The end of an actor's chain, as its owner knows it. It takes one write at a time, and must be
 * thrown away when one fails.
 */
export class Chain {
  readonly #location: StreamLocation;
  readonly #wakes: WakeIndex;
  readonly #state = new Map<string, Uint8Array>();
  #stateBytes = 0;
  #head: ChainHead;
  #sequence: number;
  /** Null when the state is empty, and no commit is needed to show that. */
  #snapshot: number | null;
  #sinceSnapshot = { commits: 0, bytes: 0 };

  private constructor(location: StreamLocation, wakes: WakeIndex, last: StoredCommit | undefined) {
    const isNew = !last || isDeleted(last.head);
    this.#location = location;
    this.#wakes = wakes;
    this.#head = isNew ? NEW_HEAD : last.head;
    this.#sequence = last?.sequence ?? 0;
    this.#snapshot = isNew ? null : (last.snapshot ?? last.sequence);
  }

  /** The claim is itself a commit. It proves the read before it, and settles any earlier write. */
  static async claim(
    location: StreamLocation,
    wakes: WakeIndex,
    fence: Fence,
    head: Partial<ChainHead>,
  ): Promise<Chain> {
    for (let tries = 0; tries < CLAIM_TRIES; tries++) {
      const last = await readLastCommit(location);
      checkClaim(fence, last?.head.epoch);
      const chain = new Chain(location, wakes, last);
      const { wakeAtMs, wakeSequence } = chain.#head;
      const hasStrayWakes = wakes.sequencesOf(fence).some((sequence) => sequence !== wakeSequence);
      const change = { puts: [], deletes: [], ...(hasStrayWakes && { wakeAtMs }) };
      const commit = await chain.#commit(fence, { head, change });
      if (commit) return commit.snapshot === null ? chain : chain.#loadState();
    }
    throw new MeshError('UNAVAILABLE', 'the last owner of this data is still writing; try again');
  }

  /** For an owner whose chain was dropped from memory. Its next write shows whether it still is. */
  static async resume(location: StreamLocation, wakes: WakeIndex, fence: Fence): Promise<Chain> {
    const last = await readLastCommit(location);
    checkHeld(fence, last && !isDeleted(last.head) ? last.head : undefined);
    return new Chain(location, wakes, last).#loadState();
  }

  get head(): ChainHead {
    return this.#head;
  }

  get sequence(): number {
    return this.#sequence;
  }

  get entries(): StateEntry[] {
    return [...this.#state];
  }

  async write(fence: Fence, write: ChainWrite): Promise<StoredCommit> {
    const { commits, bytes } = this.#sinceSnapshot;
    const isSnapshotDue =
      commits >= Math.max(SNAPSHOT_EVERY_COMMITS, this.#stateBytes / SNAPSHOT_BYTES_PER_COMMIT) ||
      bytes >= Math.max(SNAPSHOT_EVERY_BYTES, 4 * this.#stateBytes);
    // A snapshot must outlive any trimming, so it never shares a commit with records.
    if (isSnapshotDue && write.records?.length) await this.write(fence, {});
    const asSnapshot = write.asSnapshot ?? (isSnapshotDue && !write.records?.length);
    const commit = await this.#commit(fence, { ...write, asSnapshot });
    if (commit) return commit;
    checkHeld(fence, (await readLastCommit(this.#location))?.head);
    throw new MeshError('UNAVAILABLE', 'an earlier write got in the way of this one; try again');
  }

  async #commit(fence: Fence, write: ChainWrite): Promise<StoredCommit | undefined> {
    const { records = [], change } = write;
    const outdatedWake = Math.max(this.#head.wakeSequence, ...this.#wakes.sequencesOf(fence));
    const wakeAtMs = change?.wakeAtMs;
    const wake =
      wakeAtMs === undefined
        ? undefined
        : { wakeAtMs, wakeSequence: await this.#wakes.add(fence, wakeAtMs) };
    const { log, positions } = extend(this.#head.log, records, this.#sequence + 1);
    const head = { ...this.#head, log, ...wake, ...write.head, epoch: fence.epoch };

    const snapshot = write.asSnapshot ? null : this.#snapshot;
    if (change) this.#apply(change);
    const body: CommitBody = {
      records: records.map(({ bytes }) => bytes),
      puts: snapshot === null ? this.entries : (change?.puts ?? []),
      deletes: snapshot === null ? [] : (change?.deletes ?? []),
    };
    const written = await writeCommit(
      this.#location,
      { head, previous: this.#sequence, snapshot, records: positions },
      body,
    );
    if (!written) return undefined;

    const { commit } = written;
    const hadSnapshot = this.#snapshot !== null;
    this.#head = head;
    this.#sequence = commit.sequence;
    this.#snapshot = snapshot ?? commit.sequence;
    this.#count(commit, written.bytes);
    const { stream, subject } = this.#location;
    // What a failed purge leaves, the next one takes.
    if (snapshot === null && hadSnapshot)
      stream.purge(`${subject}.*.state`, firstSequenceOf(commit)).catch(ignore);
    if (wake && outdatedWake > 0)
      await this.#wakes.removeBefore(fence, wake.wakeSequence || outdatedWake + 1);
    return commit;
  }

  async #loadState(): Promise<this> {
    const from = this.#snapshot ?? this.#sequence;
    const { stream, subject } = this.#location;
    let previous: number | undefined;
    for await (const message of stream.scan(chainFilter(this.#location), from)) {
      const commit = decodeCommit(message);
      const follows =
        previous === undefined ? commit.sequence === from : commit.previous === previous;
      if (!follows) break;
      this.#apply(await readBody(this.#location, commit));
      this.#count(commit, message.bytes.length);
      previous = commit.sequence;
      if (previous === this.#sequence) return this;
    }
    throw brokenChain(subject, `the commit after ${previous ?? from - 1} is missing`);
  }

  #apply({ puts, deletes }: Pick<CommitBody, 'puts' | 'deletes'>): void {
    for (const key of deletes) this.#delete(key);
    for (const [key, value] of puts) {
      this.#delete(key);
      // A copy, since a view would keep alive the whole message that it arrived in.
      this.#state.set(key, Buffer.from(value));
      this.#stateBytes += value.length;
    }
  }

  #delete(key: string): void {
    this.#stateBytes -= this.#state.get(key)?.length ?? 0;
    this.#state.delete(key);
  }

  #count({ snapshot }: StoredCommit, bytes: number): void {
    const since = this.#sinceSnapshot;
    this.#sinceSnapshot =
      snapshot === null
        ? { commits: 0, bytes: 0 }
        : { commits: since.commits + 1, bytes: since.bytes + bytes };
  }
}

function extend(before: LogHead, records: readonly LogRecord[], sequenceMin: number) {
  const log = { ...before };
  if (before.firstOffset === before.endOffset) log.fromSequence = sequenceMin;
  const positions = records.map(({ firstOffset, endOffset, timeMs, bytes }): RecordPosition => {
    assert.equal(firstOffset, log.endOffset, 'a record must continue the log');
    const firstByte = log.endByte;
    log.endOffset = endOffset;
    log.endByte += bytes.length;
    log.oldestMs = Math.min(log.oldestMs, timeMs);
    log.newestMs = timeMs;
    return { firstOffset, endOffset, timeMs, firstByte };
  });
  return { log, positions };
}
