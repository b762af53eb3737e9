import { defineFormat, type Format } from '../../../storage/ports/format.js';
import type { ActorContext } from '../../runtime/actor.js';
import type { ActorClock } from '../../runtime/actor-clock.js';
import { SortedStore } from '../../runtime/sorted-store/sorted-store.js';

const GENERATION_DIGITS = 7;

interface Generations {
  /** Counts from 0 again whenever all has expired. */
  readonly current: number;
  readonly beganAtMs: number;
  readonly lastSetAtMs: number;
}

const generationsFormat = defineFormat<Generations>('the generations of an expiring map', 1);
const prefixOf = (generation: number) => generation.toString(36).padStart(GENERATION_DIGITS, '0');

export type AgeClock = Pick<ActorClock, 'now' | 'toSteadyMs' | 'store'>;

interface ExpiringMapOptions<T> {
  readonly name: string;
  readonly format: Format<readonly [setAtMs: number, value: T]>;
  readonly keptMs: number;
  readonly clock: AgeClock;
}

/**
 * A map on disk whose entries expire. A key starts with the generation in which it was set, so
 * that a whole generation is removed at once. Only the last two can hold anything.
 */
export class ExpiringMap<T> {
  readonly #context: ActorContext;
  readonly #options: ExpiringMapOptions<T>;
  readonly #stateKey: string;
  readonly #store: SortedStore;
  /** Undefined while it is empty. */
  #generations: Generations | undefined;

  constructor(context: ActorContext, options: ExpiringMapOptions<T>) {
    this.#context = context;
    this.#options = options;
    this.#stateKey = `generations/${options.name}`;
    this.#store = new SortedStore(context, options.name);
    this.#generations = context.state.get(this.#stateKey, generationsFormat);
  }

  /** When all will have expired, on the steady clock. */
  get wakeAtMs(): number {
    const { clock, keptMs } = this.#options;
    return clock.toSteadyMs((this.#generations?.lastSetAtMs ?? Infinity) + keptMs);
  }

  async get(keys: readonly string[]): Promise<(T | undefined)[]> {
    const { clock, format, keptMs } = this.#options;
    const expiredMs = clock.now() - keptMs;
    const values = new Array<T | undefined>(keys.length).fill(undefined);
    for (const prefix of this.#prefixes) {
      const found = await this.#store.get(keys.map((key) => prefix + key));
      found.forEach((bytes, index) => {
        const entry = bytes && format.decode(bytes);
        if (entry && entry[0] > expiredMs) values[index] = entry[1];
      });
    }
    return values;
  }

  /** Gives all the keys the same value. */
  set(keys: Iterable<string>, value: T): void {
    const { clock, format, keptMs } = this.#options;
    const nowMs = clock.now();
    let { current, beganAtMs } = this.#generations ?? { current: 0, beganAtMs: nowMs };
    if (nowMs >= beganAtMs + keptMs) {
      this.#store.deleteBefore(prefixOf(current));
      [current, beganAtMs] = [current + 1, nowMs];
    }
    const [prefix, bytes] = [prefixOf(current), format.encode([nowMs, value])];
    for (const key of keys) this.#store.set(prefix + key, bytes);
    this.#generations = { current, beganAtMs, lastSetAtMs: nowMs };
    this.#context.state.set(this.#stateKey, generationsFormat, this.#generations);
    clock.store();
  }

  delete(key: string): void {
    for (const prefix of this.#prefixes) this.#store.delete(prefix + key);
  }

  endTurn(): Promise<boolean> {
    if (this.#generations && this.#context.clock.now() >= this.wakeAtMs) {
      this.#store.deleteBefore(prefixOf(this.#generations.current + 1));
      this.#generations = undefined;
      this.#context.state.delete(this.#stateKey);
    }
    return this.#store.endTurn();
  }

  destroy(): Promise<void> {
    return this.#store.destroy();
  }

  dispose(): void {
    this.#store.dispose();
  }

  /** The older comes first. */
  get #prefixes(): string[] {
    if (!this.#generations) return [];
    const { current } = this.#generations;
    return (current > 0 ? [current - 1, current] : [current]).map(prefixOf);
  }
}
