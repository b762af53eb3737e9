import { entryOf } from '../../../lib/collections.js';
import type { LimitName } from '../../../model/subscription.js';
import type { Lines } from './lines.js';
import type { PermitRequest, Refusal } from './protocol.js';

type Partition = PermitRequest['partition'];

export interface Limit {
  available(value: string, nowMs: number): number;
  retryInMs(value: string, ahead: number, nowMs: number): number;
}

interface Share {
  readonly allowed: number;
  taken: number;
  isRefused: boolean;
}

/** What one request gets of one limit. One permit is kept for each partition that is ahead in line. */
export class Allocation {
  readonly #limit: Limit;
  readonly #lines: Lines<Partition>;
  readonly #partition: Partition;
  readonly #nowMs: number;
  readonly #shares = new Map<string, Share>();

  constructor(limit: Limit, lines: Lines<Partition>, partition: Partition, nowMs: number) {
    this.#limit = limit;
    this.#lines = lines;
    this.#partition = partition;
    this.#nowMs = nowMs;
  }

  get taken(): [value: string, count: number][] {
    return [...this.#shares].flatMap(([value, { taken }]) => (taken > 0 ? [[value, taken]] : []));
  }

  /** If there is no room, it notes the refusal. */
  hasRoom(value: string): boolean {
    const share = this.#shareOf(value);
    share.isRefused = share.taken >= share.allowed;
    return !share.isRefused;
  }

  take(value: string): void {
    this.#shareOf(value).taken += 1;
  }

  /** Puts the partition in line for each value that was refused. The limit must know of `taken`. */
  finish(limit: LimitName): Refusal[] {
    const [partition, nowMs, lines] = [this.#partition, this.#nowMs, this.#lines];
    const refusals: Refusal[] = [];
    for (const [value, { taken, isRefused }] of this.#shares) {
      if (taken > 0 || !isRefused) lines.leave(partition, value);
      if (!isRefused) continue;
      const retryInMs = this.#limit.retryInMs(value, lines.aheadOf(partition, value, nowMs), nowMs);
      lines.join(partition, value, nowMs + retryInMs);
      refusals.push({ limit, value, retryInMs });
    }
    return refusals;
  }

  #shareOf(value: string): Share {
    return entryOf(this.#shares, value, () => {
      const ahead = this.#lines.aheadOf(this.#partition, value, this.#nowMs);
      return {
        allowed: this.#limit.available(value, this.#nowMs) - ahead,
        taken: 0,
        isRefused: false,
      };
    });
  }
}
