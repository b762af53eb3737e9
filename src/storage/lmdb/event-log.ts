import assert from 'node:assert/strict';
import { checkClaim, checkHeld } from '../ports/fencing.js';
import type {
  EventLog,
  Fence,
  LogExtent,
  LogQuery,
  LogRecord,
  StateChange,
} from '../ports/index.js';
import { extentOf } from '../ports/log-bounds.js';
import { type Environment, asPromise, takeBytes } from './environment.js';
import {
  brokenLog,
  decodeKey,
  encodeKey,
  type LogHead,
  rangeFrom,
  type RecordKey,
  startAt,
} from './log-keys.js';
import type { LmdbStateStore } from './state-store.js';
import type { RawTable, Table } from './table.js';

/** Keeps one transaction short, since every other writer waits for it. */
const TRIM_RECORDS_MAX = 1000;

export class LmdbEventLog implements EventLog {
  readonly #environment: Environment;
  readonly #state: LmdbStateStore;
  readonly #heads: Table<LogHead, string>;
  /** A record has a checksum of its own, and its key ends in one. */
  readonly #records: RawTable;

  constructor(environment: Environment, state: LmdbStateStore) {
    this.#environment = environment;
    this.#state = state;
    this.#heads = environment.table('log-heads');
    this.#records = environment.rawTable('log');
  }

  claim(fence: Fence): Promise<LogExtent> {
    return this.#environment.write(() => {
      const stored = this.#heads.get(fence.actor);
      checkClaim(fence, stored?.epoch);
      const head = { ...(stored ?? this.#emptyHead()), epoch: fence.epoch };
      if (stored?.epoch !== fence.epoch) this.#heads.put(fence.actor, head);
      return extentOf(head);
    });
  }

  append(fence: Fence, records: readonly LogRecord[], alongside?: StateChange): Promise<void> {
    return this.#environment.write(() => {
      const head = { ...checkHeld(fence, this.#heads.get(fence.actor)) };
      for (const { firstOffset, endOffset, timeMs, bytes } of records) {
        assert.equal(firstOffset, head.endOffset, `a record must continue the log ${fence.actor}`);
        const key = { endOffset, firstOffset, timeMs, firstByte: head.endByte };
        this.#records.putSync(encodeKey(head.id, key), bytes as Buffer);
        if (head.firstOffset === head.endOffset) head.oldestMs = timeMs;
        head.endOffset = endOffset;
        head.endByte += bytes.length;
        head.newestMs = timeMs;
      }
      this.#heads.put(fence.actor, head);
      if (alongside) this.#state.apply(fence, alongside);
    });
  }

  read(actor: string, offset: number, maxBytes: number): Promise<LogRecord[]> {
    return asPromise(() => {
      const head = this.#heads.get(actor);
      return head ? takeBytes(this.#recordsFrom(actor, head, offset), maxBytes) : [];
    });
  }

  seek(actor: string, query: LogQuery): Promise<number> {
    return asPromise(() => {
      const head = this.#heads.get(actor);
      if (head === undefined) return 0;
      let low = head.firstOffset;
      let high = head.endOffset;
      while (low < high) {
        const offset = Math.floor((low + high) / 2);
        const [raw] = this.#records.getKeys(rangeFrom(head, offset, 1));
        const key = raw && decodeKey(head, raw);
        if (!holds(key, offset)) throw brokenLog(this.#environment.path, actor, offset);
        const { endOffset, firstOffset, timeMs, firstByte } = key;
        const matches =
          'timeMs' in query ? timeMs >= query.timeMs : head.endByte - firstByte <= query.lastBytes;
        if (matches) high = firstOffset;
        else low = endOffset;
      }
      return low;
    });
  }

  trim(fence: Fence, beforeOffset: number): Promise<LogExtent> {
    return this.#environment.write(() => {
      const head = checkHeld(fence, this.#heads.get(fence.actor));
      if (beforeOffset <= head.firstOffset) return extentOf(head);
      const raws: Buffer[] = [];
      // The log must start at a sound key. A damaged one goes once a later one can take its place.
      let start: { key?: RecordKey; index: number } | undefined;
      for (const raw of this.#records.getKeys(rangeFrom(head, 0, TRIM_RECORDS_MAX + 1))) {
        const key = decodeKey(head, raw);
        if (key && key.firstOffset > beforeOffset) break;
        if (key) start = { key, index: raws.length };
        raws.push(raw);
      }
      if (beforeOffset >= head.endOffset && raws.length <= TRIM_RECORDS_MAX)
        start = { index: raws.length };
      if (!start) return extentOf(head);
      for (const raw of raws.slice(0, start.index)) this.#records.removeSync(raw);
      const trimmed = { ...head, ...startAt(start.key, head) };
      if (trimmed.firstOffset !== head.firstOffset) this.#heads.put(fence.actor, trimmed);
      return extentOf(trimmed);
    });
  }

  async destroy(fence: Fence): Promise<void> {
    while ((await this.trim(fence, Infinity)).bytes > 0);
    await this.#environment.write(() => {
      checkHeld(fence, this.#heads.get(fence.actor));
      this.#heads.remove(fence.actor);
    });
  }

  #emptyHead(): Omit<LogHead, 'epoch'> {
    const end = { endOffset: 0, endByte: 0, newestMs: 0 };
    const id = this.#environment.next('log-id');
    return { id, ...startAt(undefined, end), ...end, checkedFrom: 0 };
  }

  /** Stops before a record that does not continue the log, and throws if that is the first. */
  *#recordsFrom(actor: string, head: LogHead, from: number): Iterable<LogRecord> {
    const start = Math.max(from, head.firstOffset);
    let offset = start;
    for (const { key: raw, value: bytes } of this.#records.getRange(rangeFrom(head, start))) {
      const key = decodeKey(head, raw);
      if (!holds(key, offset) || (offset > start && key.firstOffset !== offset)) break;
      const { firstOffset, endOffset, timeMs } = key;
      yield { firstOffset, endOffset, timeMs, bytes };
      offset = endOffset;
    }
    if (offset === start && start < head.endOffset)
      throw brokenLog(this.#environment.path, actor, start);
  }
}

function holds(key: RecordKey | undefined, offset: number): key is RecordKey {
  return key !== undefined && key.firstOffset <= offset && offset < key.endOffset;
}
