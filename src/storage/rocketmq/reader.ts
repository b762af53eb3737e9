import { setTimeout as sleep } from 'node:timers/promises';
import { deferred } from '../../lib/async.js';
import { entryOf, sum } from '../../lib/collections.js';
import { sizeOf } from '../ports/broker-record.js';
import type { BrokerExtent, BrokerPage, BrokerRecord } from '../ports/index.js';
import { type RocketMqCluster, RetriableError, offsetIn } from './cluster.js';
import { REQUEST, RESPONSE } from './codes.js';
import { decodeStored } from './messages.js';
import type { Queue } from './topics.js';

const PULL = { mayBeHeld: 2, hasSubscription: 4 };
/** A broker has its own limit, by default 32. */
const PULL_MESSAGES_MAX = 1000;
/** Counts for each record of a page, so that empty ones fill it too. */
const RECORD_OVERHEAD_BYTES = 100;
const HOLD_MS = 10_000;
/** A broker looks at the pulls that it holds only this often. */
const HOLD_CHECK_MS = 5000;
/** Between two looks at a queue, when the broker answered at once and had nothing. */
const WATCH_PAUSE_MS = 100;
/** How long a confirmed message may take to appear in its queue. */
const INDEXING_MS = 1000;

const keyOf = ({ broker, topic, queueId }: Queue) => `${topic} ${queueId} ${broker}`;

/** Reads queues by offset. It joins no group and commits nothing, so other consumers do not notice. */
export class Reader {
  readonly #cluster: RocketMqCluster;
  /** A held pull cannot be withdrawn, so watches of one offset share it. */
  readonly #held = new Map<string, Promise<number>>();
  readonly #confirmed = new Map<string, { endOffset: number; untilMs: number }>();

  constructor(cluster: RocketMqCluster) {
    this.#cluster = cluster;
  }

  /** A broker confirms a message a moment before it enters it in its queue. `extent` waits for that. */
  expect(queue: Queue, endOffset: number): void {
    const nowMs = performance.now();
    this.#confirmed.delete(keyOf(queue));
    for (const [key, { untilMs }] of this.#confirmed) {
      if (untilMs > nowMs) break;
      this.#confirmed.delete(key);
    }
    this.#confirmed.set(keyOf(queue), { endOffset, untilMs: nowMs + INDEXING_MS });
  }

  extent(queue: Queue): Promise<BrokerExtent> {
    const { broker, ...fields } = queue;
    const ask = async (code: number) =>
      offsetIn(await this.#cluster.toBroker(broker, { code, fields }), 'offset');
    const expected = this.#confirmed.get(keyOf(queue));
    return this.#cluster.withRetries(`find an offset of ${queue.topic}`, async () => {
      const [firstOffset, endOffset] = await Promise.all([
        ask(REQUEST.firstOffset),
        ask(REQUEST.endOffset),
      ]);
      if (expected && endOffset < expected.endOffset && performance.now() < expected.untilMs)
        throw new RetriableError('a message is not in its queue yet');
      return { firstOffset, endOffset: Math.max(firstOffset, endOffset) };
    });
  }

  read(queue: Queue, offset: number, maxBytes: number): Promise<BrokerPage> {
    return this.#cluster.withRetries(`read ${queue.topic}`, async () => {
      const records: BrokerRecord[] = [];
      for (let from = offset, bytes = 0; ;) {
        const response = await this.#pull(queue, from, maxBytes > 0 ? PULL_MESSAGES_MAX : 1);
        const firstOffset = offsetIn(response, 'minOffset');
        if (from < firstOffset) return { records, nextOffset: from, firstOffset };
        for (const stored of decodeStored(response.body)) {
          // A batch that is stored whole may begin before the offset.
          for (const record of stored) if (record.offset >= from) records.push(record);
          bytes += sum(stored, (record) => sizeOf(record) + RECORD_OVERHEAD_BYTES);
          const last = records.at(-1);
          if (last && bytes >= maxBytes)
            return { records, nextOffset: last.offset + 1, firstOffset };
        }
        const nextOffset = offsetIn(response, 'nextBeginOffset');
        // A broker that cannot read its index finds nothing, and advises skipping that whole file.
        if (response.code === RESPONSE.nothingNew && nextOffset > from)
          throw new RetriableError(`the queue does not show offset ${from}`);
        if (nextOffset <= offset) throw new RetriableError(`the queue has no offset ${offset}`);
        if (nextOffset <= from || nextOffset >= offsetIn(response, 'maxOffset'))
          return { records, nextOffset: Math.max(from, nextOffset), firstOffset };
        from = nextOffset;
      }
    });
  }

  /** By bisection, since version 4's own search gives the nearest message, which may be earlier. */
  async seek(queue: Queue, timeMs: number) {
    let { firstOffset: low, endOffset: high } = await this.extent(queue);
    let found: Pick<BrokerRecord, 'offset' | 'timeMs'> | null = null;
    while (low < high) {
      const middle = Math.floor((low + high) / 2);
      const { records, nextOffset, firstOffset } = await this.read(queue, middle, 0);
      const [record] = records;
      if (record && record.timeMs < timeMs) low = record.offset + 1;
      else if (nextOffset === middle) low = firstOffset;
      else high = middle;
      if (record && record.timeMs >= timeMs)
        found = { offset: record.offset, timeMs: record.timeMs };
    }
    return found;
  }

  async watch(queue: Queue, endOffset: number, waitMs: number): Promise<number> {
    const waited = deferred<undefined>();
    const timer = setTimeout(waited.resolve, waitMs, undefined);
    try {
      for (;;) {
        const end = await Promise.race([waited.promise, this.#nextEnd(queue, endOffset)]);
        if (end === undefined || end > endOffset) return end ?? endOffset;
      }
    } finally {
      clearTimeout(timer);
    }
  }

  #nextEnd(queue: Queue, endOffset: number): Promise<number> {
    const key = `${endOffset} ${keyOf(queue)}`;
    const offset = Math.min(endOffset, Number.MAX_SAFE_INTEGER);
    const hold = async () => {
      const end = offsetIn(await this.#pull(queue, offset, 1, HOLD_MS), 'maxOffset');
      if (end <= endOffset) await sleep(WATCH_PAUSE_MS);
      return end;
    };
    return entryOf(this.#held, key, () =>
      this.#cluster.withRetries(`watch ${queue.topic}`, hold).finally(() => this.#held.delete(key)),
    );
  }

  #pull(queue: Queue, queueOffset: number, maxMsgNums: number, holdMs = 0) {
    const { broker, topic, queueId } = queue;
    const fields = {
      ...{ consumerGroup: this.#cluster.settings.group, topic, queueId, queueOffset, maxMsgNums },
      ...{ subscription: '*', expressionType: 'TAG', subVersion: 0, commitOffset: 0 },
      sysFlag: PULL.hasSubscription | (holdMs && PULL.mayBeHeld),
      suspendTimeoutMillis: holdMs,
    };
    return this.#cluster.toBroker(
      broker,
      { code: REQUEST.pull, fields, heldMs: holdMs && holdMs + HOLD_CHECK_MS },
      ...[RESPONSE.nothingNew, RESPONSE.nothingThere, RESPONSE.offsetMoved],
    );
  }
}
