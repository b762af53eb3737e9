import { Condition, deferred } from '../../../../lib/async.js';
import { systemClock } from '../../../../lib/clock.js';
import { MeshError } from '../../../../model/errors.js';
import type { Refusal, SourceBatch, SourceRecord } from '../../../index.js';
import { BATCH_RECORDS_MAX } from '../batch-size.js';

/** A batch takes whole requests, until it has this many bytes or `BATCH_RECORDS_MAX` records. */
const BATCH_BYTES = 4 * 1024 * 1024;

interface PendingPost {
  readonly records: readonly SourceRecord[];
  readonly bytes: number;
  readonly settle: (failure: MeshError | undefined) => void;
}

/** Turns requests that come at any time into batches, and each batch's outcome into answers. */
export class Inbox {
  readonly #unanswered = new Set<PendingPost>();
  /** Those of them that are in no batch yet. */
  readonly #waiting = new Set<PendingPost>();
  readonly #arrived = new Condition(systemClock);
  #isClosed = false;

  get isClosed(): boolean {
    return this.#isClosed;
  }

  /** Resolves once the mesh has all the records. Otherwise it throws what the sender is told. */
  async store(records: readonly SourceRecord[], bytes: number, timeoutMs: number): Promise<void> {
    if (this.#isClosed) throw stopping();
    const { promise, resolve } = deferred<MeshError | undefined>();
    const request = { records, bytes, settle: resolve };
    this.#unanswered.add(request);
    this.#waiting.add(request);
    this.#arrived.notify();
    const timer = setTimeout(() => resolve(late()), timeoutMs);
    const failure = await promise;
    clearTimeout(timer);
    this.#unanswered.delete(request);
    this.#waiting.delete(request);
    if (failure) throw failure;
  }

  async *batches(signal: AbortSignal): AsyncIterable<SourceBatch> {
    while (!signal.aborted) {
      if (this.#waiting.size > 0) yield this.#takeBatch();
      else await this.#arrived.wait(Infinity, signal);
    }
  }

  close(): void {
    this.#isClosed = true;
    for (const { settle } of this.#unanswered) settle(stopping());
  }

  #takeBatch(): SourceBatch {
    const requests: PendingPost[] = [];
    let count = 0;
    let bytes = 0;
    for (const request of this.#waiting) {
      if (count >= BATCH_RECORDS_MAX || bytes >= BATCH_BYTES) break;
      this.#waiting.delete(request);
      requests.push(request);
      count += request.records.length;
      bytes += request.bytes;
    }
    return {
      records: requests.flatMap(({ records }) => records),
      lag: this.#waiting.size,
      tellsSender: true,
      confirm: (refusals) => settleAll(requests, refusals),
    };
  }
}

function settleAll(requests: readonly PendingPost[], refusals: readonly Refusal[]): void {
  const reasons = new Map(refusals.map(({ index, reason }) => [index, reason]));
  let first = 0;
  for (const { records, settle } of requests) {
    const index = records.findIndex((_, at) => reasons.has(first + at));
    const reason = index === -1 ? undefined : reasons.get(first + index);
    settle(reason === undefined ? undefined : new MeshError('INVALID_EVENT', reason, { index }));
    first += records.length;
  }
}

const late = () => new MeshError('UNAVAILABLE', 'the mesh has not confirmed this; send it again');
const stopping = () => new MeshError('UNAVAILABLE', 'the connector is stopping; send this again');
