import assert from 'node:assert/strict';
import { settlesWithin } from '../../lib/async.js';
import { Alarm } from '../../lib/clock.js';
import { causeOf } from '../../lib/logger.js';
import { hasCode } from '../../model/errors.js';
import { UNREADABLE } from '../../storage/ports/format.js';
import type { Wake } from '../../storage/ports/index.js';
import type { ActorKind, ActorDependencies } from './actor.js';
import { parseAddress } from './address.js';
import { Cell, moved } from './cell.js';
import type { PostMessages } from './mail.js';
import { WakeTimes } from './wake-times.js';

/** Actors of one shard that are woken at a time, so that a new owner is not swamped. */
const WAKE_PAGE = 16;
const WAKE_PAGE_WAIT_MS = 1000;
const SCAN_RETRY_MS = 1000;
/** Fencing is by actor, so a deposed owner can still add an entry after its successor has looked. */
const SCAN_INTERVAL_MS = 60_000;

export interface ShardOptions {
  readonly kinds: readonly ActorKind[];
  readonly deps: ActorDependencies;
  readonly askTimeoutMs: number;
  readonly post: PostMessages;
  /** Storage has seen a later epoch. */
  readonly onFenced: (shard: number, epoch: number) => void;
  readonly onEscalated: (actor: string) => void;
}

/** The actors of one shard under one epoch, and the scans of its wake index. */
export class Shard {
  readonly #shard: number;
  readonly #epoch: number;
  readonly #options: ShardOptions;
  readonly #cells = new Map<string, Cell>();
  readonly #alarm: Alarm;
  readonly #wakeTimes: WakeTimes;
  #closed = false;
  #admits: (actor: string) => boolean = () => true;

  constructor(shard: number, epoch: number, options: ShardOptions) {
    this.#shard = shard;
    this.#epoch = epoch;
    this.#options = options;
    this.#wakeTimes = new WakeTimes(options.deps.clock, epoch);
    this.#alarm = new Alarm(options.deps.clock, () => void this.#wakeDueActors());
    this.#expectWake(0);
  }

  receive(address: string, name: string, body: unknown): Promise<unknown> {
    if (!this.#admits(address)) return Promise.reject(moved());
    return this.#cellOf(address).receive(name, body);
  }

  /** Gives every active actor a turn. */
  pokeAll(): void {
    for (const cell of this.#cells.values()) cell.poke();
  }

  /** Actors that ask go first: the ones that they wait for may be here, and must still answer. */
  async close(): Promise<void> {
    this.#closed = true;
    this.#alarm.clear();
    await this.#keepOnly((actor) => !this.#kindOf(actor)?.asksOthers);
    await this.#keepOnly(() => false);
  }

  async #keepOnly(admits: (actor: string) => boolean): Promise<void> {
    this.#admits = admits;
    const others = [...this.#cells].filter(([actor]) => !admits(actor));
    for (const [actor] of others) this.#cells.delete(actor);
    await Promise.all(others.map(([, cell]) => cell.close()));
  }

  #cellOf(actor: string): Cell {
    const existing = this.#cells.get(actor);
    if (existing) return existing;
    const { onFenced, onEscalated } = this.#options;
    const kind = this.#kindOf(actor);
    assert(kind, `no such kind of actor: ${actor}`);
    const cell = new Cell({
      ...this.#options,
      kind,
      fence: { actor, shard: this.#shard, epoch: this.#epoch },
      wakeTimes: this.#wakeTimes,
      expectWake: (atMs) => this.#expectWake(atMs),
      onVacated: () => this.#cells.delete(actor),
      onFenced: () => onFenced(this.#shard, this.#epoch),
      onEscalated: () => onEscalated(actor),
    });
    this.#cells.set(actor, cell);
    return cell;
  }

  #kindOf(actor: string): ActorKind | undefined {
    const { kind } = parseAddress(actor);
    return this.#options.kinds.find(({ name }) => name === kind);
  }

  #expectWake(atMs: number): void {
    if (!this.#closed) this.#alarm.ringBy(atMs);
  }

  /** An active actor keeps its own time, so an entry that is overdue is visited only once. */
  async #wakeDueActors(): Promise<void> {
    const { clock, logger, storage } = this.#options.deps;
    this.#expectWake(clock.now() + SCAN_INTERVAL_MS);
    try {
      for (let after: Wake | undefined; ;) {
        const page = await storage.state.wakes(this.#shard, WAKE_PAGE, after);
        if (this.#closed) return;
        const cells: Cell[] = [];
        for (const wake of page) {
          const dueAtMs = this.#wakeTimes.dueAtMs(wake.atMs);
          const isDue = dueAtMs <= clock.now();
          if (!isDue) this.#expectWake(dueAtMs);
          // A kind that only a newer version knows must not keep the others asleep.
          else if (this.#kindOf(wake.actor)) cells.push(this.#cellOf(wake.actor));
          after = isDue ? wake : this.#wakeTimes.skipFrom(wake);
        }
        for (const cell of cells) cell.poke();
        if (page.length < WAKE_PAGE || !after) return;
        const settled = Promise.all(cells.map(async (cell) => cell.settled));
        await settlesWithin(clock, WAKE_PAGE_WAIT_MS, settled);
      }
    } catch (error) {
      const level = hasCode(error, ...UNREADABLE) ? 'error' : 'debug';
      logger[level]({ shard: this.#shard, cause: causeOf(error) }, 'cannot read the wake index');
      this.#expectWake(clock.now() + SCAN_RETRY_MS);
    }
  }
}
