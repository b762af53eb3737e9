import { defineFormat } from '../../../storage/ports/format.js';
import type { ActorState } from '../../runtime/actor-state.js';
import { GRACE_MS } from './lines.js';
import type { PermitRequest } from './protocol.js';

type Partition = PermitRequest['partition'];
type Holding = Pick<PermitRequest, 'partition' | 'epoch' | 'serial' | 'held'>;

const HOLDING_KEYS = 'holding/';
const holdingFormat = defineFormat<Holding>("a partition's slots", 1);
/** A partition that is refused is told when a slot comes free. In case that is lost, it asks again. */
const RECHECK_MS = 1000;

/** A concurrency limit's slots: how many each partition holds, for each value. */
export class Slots {
  /** The values that have had slots given up. The caller clears it. */
  readonly freed = new Set<string>();
  readonly #state: ActorState;
  readonly #max: number;
  readonly #holdings = new Map<Partition, Holding>();
  readonly #totals = new Map<string, number>();

  constructor(state: ActorState, max: number) {
    this.#state = state;
    this.#max = max;
    for (const key of state.keys(HOLDING_KEYS)) {
      const holding = state.get(key, holdingFormat);
      if (holding) this.#replace(holding);
    }
  }

  holdings(): Holding[] {
    return [...this.#holdings.values()];
  }

  get isEmpty(): boolean {
    return this.#holdings.size === 0;
  }

  /** Whether the partition has said something since. */
  isOutdated({ partition, epoch, serial }: Omit<Holding, 'held'>): boolean {
    const last = this.#holdings.get(partition);
    return last !== undefined && (last.epoch - epoch || last.serial - serial) > 0;
  }

  available(value: string): number {
    return this.#max - (this.#totals.get(value) ?? 0);
  }

  /** Those ahead have been told of the free slots, and come within the grace or lose their place. */
  retryInMs(value: string): number {
    return this.available(value) > 0 ? GRACE_MS : RECHECK_MS;
  }

  clear(): void {
    for (const holding of this.holdings()) this.hold({ ...holding, held: [] });
  }

  /** Replaces what the partition holds. */
  hold({ partition, epoch, serial, held }: Holding): void {
    const holding = { partition, epoch, serial, held };
    for (const [value] of this.#holdings.get(partition)?.held ?? []) this.freed.add(value);
    this.#replace(holding);
    if (held.length > 0) this.#state.set(HOLDING_KEYS + partition, holdingFormat, holding);
    else this.#state.delete(HOLDING_KEYS + partition);
  }

  #replace(holding: Holding): void {
    const { partition, held } = holding;
    for (const [value, count] of this.#holdings.get(partition)?.held ?? [])
      this.#add(value, -count);
    for (const [value, count] of held) this.#add(value, count);
    if (held.length > 0) this.#holdings.set(partition, holding);
    else this.#holdings.delete(partition);
  }

  #add(value: string, count: number): void {
    const total = (this.#totals.get(value) ?? 0) + count;
    if (total === 0) this.#totals.delete(value);
    else this.#totals.set(value, total);
  }
}
