import { asBuffer } from '../../../lib/json/text.js';
import type { Format } from '../../../storage/ports/format.js';
import type { ActorContext } from '../../runtime/actor.js';
import type { ActorClock } from '../../runtime/actor-clock.js';
import { SortedStore, type SortedStoreOptions } from '../../runtime/sorted-store/sorted-store.js';

/** A value starts with the time at which it was set. */
const TIME_BYTES = 8;

export type AgeClock = Pick<ActorClock, 'now' | 'toSteadyMs' | 'store'>;

interface ExpiringMapOptions<T> extends Pick<SortedStoreOptions, 'onDamage'> {
  readonly name: string;
  readonly format: Format<T>;
  readonly keptMs: number;
  readonly clock: AgeClock;
}

/** A map on disk whose entries expire. */
export class ExpiringMap<T> {
  readonly store: SortedStore;
  readonly #options: ExpiringMapOptions<T>;

  constructor(context: ActorContext, options: ExpiringMapOptions<T>) {
    const { name, clock, keptMs, onDamage } = options;
    this.#options = options;
    this.store = new SortedStore(context, name, {
      onDamage,
      expiry: {
        timeOf: (value) => asBuffer(value).readDoubleBE(),
        cutoff: () => clock.now() - keptMs,
      },
    });
  }

  /** When a turn can free something, on the steady clock. */
  get wakeAtMs(): number {
    const { clock, keptMs } = this.#options;
    return clock.toSteadyMs(this.store.nextExpiry + keptMs + 1);
  }

  async get(keys: readonly string[]): Promise<(T | undefined)[]> {
    const values = await this.store.get(keys);
    return values.map((value) => value && this.#options.format.decode(value.subarray(TIME_BYTES)));
  }

  /** Gives all the keys the same value. */
  set(keys: Iterable<string>, value: T): void {
    const { clock, format } = this.#options;
    const encoded = format.encode(value);
    const bytes = Buffer.allocUnsafe(TIME_BYTES + encoded.length);
    bytes.set(encoded, bytes.writeDoubleBE(clock.now()));
    for (const key of keys) this.store.set(key, bytes);
    clock.store();
  }
}
