import assert from 'node:assert/strict';
import type { Database } from 'lmdb';
import { checkClaim, checkHeld } from '../ports/fencing.js';
import type {
  EventLog,
  Fence,
  LogExtent,
  LogQuery,
  LogRecord,
  StateChange,
} from '../ports/index.js';
import { type Environment, LAST, reading, takeBytes } from './environment.js';
import type { LmdbStateStore } from './state-store.js';

/** Keeps one transaction short, since every other writer waits for it. */
const TRIM_RECORDS_MAX = 1000;

interface Head {
  readonly epoch: number;
  /** Stands for the log's long name in the key of each record. */
  readonly id: number;
  readonly endOffset: number;
  /** Bytes ever appended. */
  readonly endByte: number;
  readonly newestMs: number;
}

/** All but the bytes is in the key, so that seeking and trimming never touch a record's pages. */
type RecordKey = [
  id: number,
  endOffset: number,
  firstOffset: number,
  timeMs: number,
  firstByte: number,
];

export class LmdbEventLog implements EventLog {
  readonly #environment: Environment;
  readonly #state: LmdbStateStore;
  readonly #heads: Database<Head, string>;
  readonly #records: Database<Uint8Array, RecordKey>;

  constructor(environment: Environment, state: LmdbStateStore) {
    this.#environment = environment;
    this.#state = state;
    this.#heads = environment.table('log-heads');
    this.#records = environment.binaryTable('log');
  }

  claim(fence: Fence): Promise<LogExtent> {
    return this.#environment.write(() => {
      const stored = this.#heads.get(fence.actor);
      checkClaim(fence, stored?.epoch);
      const head = { ...(stored ?? this.#emptyHead()), epoch: fence.epoch };
      if (stored?.epoch !== fence.epoch) this.#heads.putSync(fence.actor, head);
      return this.#extentOf(head);
    });
  }

  append(fence: Fence, records: readonly LogRecord[], alongside?: StateChange): Promise<void> {
    return this.#environment.write(() => {
      const head = { ...checkHeld(fence, this.#heads.get(fence.actor)) };
      for (const { firstOffset, endOffset, timeMs, bytes } of records) {
        assert.equal(firstOffset, head.endOffset, `a record must continue the log ${fence.actor}`);
        this.#records.putSync([head.id, endOffset, firstOffset, timeMs, head.endByte], bytes);
        head.endOffset = endOffset;
        head.endByte += bytes.length;
        head.newestMs = timeMs;
      }
      this.#heads.putSync(fence.actor, head);
      if (alongside) this.#state.apply(fence, alongside);
    });
  }

  read(actor: string, offset: number, maxBytes: number): Promise<LogRecord[]> {
    return reading(() => {
      const head = this.#heads.get(actor);
      if (head === undefined) return [];
      const records = this.#records
        .getRange(rangeFrom(head, offset))
        .map(({ key: [, endOffset, firstOffset, timeMs], value: bytes }) => {
          return { firstOffset, endOffset, timeMs, bytes };
        });
      return takeBytes(records, maxBytes);
    });
  }

  seek(actor: string, query: LogQuery): Promise<number> {
    return reading(() => {
      const head = this.#heads.get(actor);
      if (head === undefined) return 0;
      let low = this.#extentOf(head).firstOffset;
      let high = head.endOffset;
      while (low < high) {
        const key = this.#keyAt(head, Math.floor((low + high) / 2));
        assert(key, 'the offsets of a log are dense');
        const [, endOffset, firstOffset, timeMs, firstByte] = key;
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
      const range = { start: [head.id], end: [head.id, beforeOffset, LAST] };
      for (const key of [...this.#records.getKeys({ ...range, limit: TRIM_RECORDS_MAX })]) {
        this.#records.removeSync(key);
      }
      return this.#extentOf(head);
    });
  }

  async destroy(fence: Fence): Promise<void> {
    while ((await this.trim(fence, Infinity)).bytes > 0);
    await this.#environment.write(() => {
      checkHeld(fence, this.#heads.get(fence.actor));
      this.#heads.removeSync(fence.actor);
    });
  }

  #emptyHead(): Omit<Head, 'epoch'> {
    return { id: this.#environment.next('log-id'), endOffset: 0, endByte: 0, newestMs: 0 };
  }

  /** The key of the record that holds the offset, or else of the next. */
  #keyAt(head: Head, offset: number): RecordKey | undefined {
    const [key] = this.#records.getKeys({ ...rangeFrom(head, offset), limit: 1 });
    return key;
  }

  #extentOf(head: Head): LogExtent {
    const { endOffset, endByte, newestMs } = head;
    const [, , firstOffset = endOffset, oldestMs = Infinity, firstByte = endByte] =
      this.#keyAt(head, 0) ?? [];
    return { firstOffset, endOffset, bytes: endByte - firstByte, oldestMs, newestMs };
  }
}

function rangeFrom(head: Head, offset: number) {
  return { start: [head.id, offset + 1], end: [head.id, LAST] };
}
