import type { LogRecord } from '../ports/index.js';
import {
  type CommitBody,
  brokenChain,
  chainFilter,
  decodeCommit,
  type LogHead,
  readBody,
  type RecordPosition,
  type StoredCommit,
} from './commit.js';
import type { StreamLocation } from './layout.js';

/** Entries in one log's sparse index. When there are more, every other one goes. */
const INDEX_ENTRIES_MAX = 256;
/** How long a body that came in parts is kept for the reads that follow. */
const KEEP_BODY_MS = 2000;

/** A commit that has been seen: where it starts, and its last record. */
interface IndexEntry {
  readonly sequence: number;
  readonly firstOffset: number;
  readonly last: RecordPosition;
}

/** Holds for a record, and for all after it. */
type RecordTest = (record: RecordPosition) => boolean;

/**
 * Finds records in a chain. JetStream knows only its own sequences, which all actors of a stream
 * share, so a record is found by bisection between the nearest commits that have been seen.
 */
export class RecordSearch {
  readonly #location: StreamLocation;
  /** By sequence. */
  #sparseIndex: IndexEntry[] = [];
  #kept: { sequence: number; body: CommitBody } | undefined;

  constructor(location: StreamLocation) {
    this.#location = location;
  }

  note({ sequence, records }: StoredCommit): void {
    const [first, last] = [records[0], records.at(-1)];
    if (!first || !last) return;
    if (this.#sparseIndex.length >= INDEX_ENTRIES_MAX) {
      this.#sparseIndex = this.#sparseIndex.filter((_, index) => index % 2 === 1);
    }
    const index = this.#sparseIndex.findLastIndex((entry) => entry.sequence <= sequence);
    if (this.#sparseIndex[index]?.sequence === sequence) return;
    this.#sparseIndex.splice(index + 1, 0, { sequence, firstOffset: first.firstOffset, last });
  }

  /** The first record that passes the test, with its commit; `lastSequence` ends the chain. */
  async find(
    log: LogHead,
    lastSequence: number,
    test: RecordTest,
  ): Promise<{ record: RecordPosition; commit: StoredCommit } | undefined> {
    const { stream, subject } = this.#location;
    const passes = (record: RecordPosition) => record.endOffset > log.firstOffset && test(record);
    const known = this.#within(log);
    const before = known.findLast(({ last }) => !passes(last));
    let low = before ? before.sequence + 1 : log.fromSequence;
    let failsBefore = Math.max(log.firstOffset, before?.last.endOffset ?? 0);
    let high = known.find(({ last }) => passes(last))?.sequence ?? lastSequence;
    let found;
    // Most searches end at the very next commit, so that is tried first.
    for (let probe = low; low <= high; probe = Math.floor((low + high) / 2)) {
      const [message] = await stream.page(chainFilter(this.#location, 'log'), probe, 1);
      const commit = message && decodeCommit(message);
      const record = commit?.records.find(passes);
      if (commit) this.note(commit);
      for (const own of commit?.records ?? [])
        if (!passes(own)) failsBefore = Math.max(failsBefore, own.endOffset);
      if (commit && !record) low = commit.sequence + 1;
      else high = probe - 1;
      if (commit && record) found = { record, commit };
    }
    // A stale read looks like the end of the chain, and sends the bisection the wrong way.
    if (failsBefore < (found?.record.firstOffset ?? log.endOffset))
      throw brokenChain(subject, `offset ${failsBefore} is missing`);
    return found;
  }

  async read(
    log: LogHead,
    lastSequence: number,
    from: number,
    maxBytes: number,
  ): Promise<LogRecord[]> {
    const { stream, subject } = this.#location;
    const filter = chainFilter(this.#location, 'log');
    let offset = Math.max(from, log.firstOffset);
    if (offset >= log.endOffset) return [];
    let sequence = await this.#sequenceNear(log, lastSequence, offset);
    const records: LogRecord[] = [];
    for (let bytes = 0; ;) {
      const messages = await stream.page(filter, sequence, Math.min(maxBytes, stream.maxPayload));
      if (messages.length === 0) throw brokenChain(subject, `offset ${offset} is missing`);
      for (const commit of messages.map(decodeCommit)) {
        sequence = commit.sequence + 1;
        const body = await this.#bodyOf(commit);
        for (const [index, { firstOffset, endOffset, timeMs }] of commit.records.entries()) {
          const own = body.records[index];
          if (endOffset <= offset) continue;
          if (firstOffset > offset || !own)
            throw brokenChain(subject, `offset ${offset} is missing`);
          records.push({ firstOffset, endOffset, timeMs, bytes: own });
          offset = endOffset;
          bytes += own.length;
          if (bytes < maxBytes && offset < log.endOffset) continue;
          this.note(commit);
          return records;
        }
      }
    }
  }

  async #sequenceNear(log: LogHead, lastSequence: number, offset: number): Promise<number> {
    if (offset === log.firstOffset) return log.fromSequence;
    const near = this.#within(log).find(
      ({ firstOffset, last }) => firstOffset <= offset && offset <= last.endOffset,
    );
    if (near) return offset === near.last.endOffset ? near.sequence + 1 : near.sequence;
    const found = await this.find(log, lastSequence, ({ endOffset }) => endOffset > offset);
    return found?.commit.sequence ?? lastSequence;
  }

  /** Those of a log that was trimmed, or destroyed and begun again, do not count. */
  #within(log: LogHead): IndexEntry[] {
    return this.#sparseIndex.filter(({ sequence }) => sequence >= log.fromSequence);
  }

  async #bodyOf(commit: StoredCommit): Promise<CommitBody> {
    if (this.#kept?.sequence === commit.sequence) return this.#kept.body;
    const body = await readBody(this.#location, commit);
    if (commit.body instanceof Uint8Array) return body;
    const kept = (this.#kept = { sequence: commit.sequence, body });
    setTimeout(() => {
      if (this.#kept === kept) this.#kept = undefined;
    }, KEEP_BODY_MS).unref();
    return body;
  }
}
