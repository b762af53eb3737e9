import assert from 'node:assert/strict';
import { settlesWithin } from '../../lib/async.js';
import { Alarm } from '../../lib/clock.js';
import type { Semaphore } from '../../lib/concurrency.js';
import { causeOf } from '../../lib/logger.js';
import { hasCode } from '../../model/errors.js';
import { UNREADABLE } from '../../storage/ports/format.js';
import type { Wake } from '../../storage/ports/index.js';
import type { ActorKind } from './actor.js';
import { isShardAddress, shardAddress } from './address.js';
import { Cell, type CellHost, moved } from './cell.js';
import { ChangeLog, type ChangeQuery, type Changes, type ShardProtocol } from './change-log.js';
import { WakeTimes } from './wake-times.js';

const WAKE_PAGE = 16;
/** An actor that was woken holds up the next for no longer. */
const WAKE_WAIT_MS = 1000;
const SCAN_RETRY_MS = 1000;
/** Fencing is by actor, so a deposed owner can still add an entry after its successor has looked. */
const SCAN_INTERVAL_MS = 60_000;

export interface ShardOptions extends Pick<
  CellHost,
  'deps' | 'askTimeoutMs' | 'post' | 'scheduler' | 'idleActors' | 'onEscalated'
> {
  readonly kinds: readonly ActorKind[];
  /** Bounds the actors that a worker's shards wake at a time, so that a new owner is not swamped. */
  readonly waking: Semaphore;
  /** How often the wake index is read without a known reason. */
  readonly scanIntervalMs?: number;
  /** Storage has seen a later epoch. */
  readonly onFenced: (shard: number, epoch: number) => void;
}

/** The actors of one shard under one epoch, and the scans of its wake index. */
export class Shard {
  readonly #shard: number;
  readonly #epoch: number;
  readonly #options: ShardOptions;
  readonly #cells = new Map<string, Cell>();
  readonly #alarm: Alarm;
  readonly #host: CellHost;
  #closed = false;
  #scans = 0;
  /** A scan that was to wake every actor with a far entry has failed. */
  #mustRenewFar = false;
  #admits: (actor: string) => boolean = () => true;

  constructor(shard: number, epoch: number, options: ShardOptions) {
    this.#shard = shard;
    this.#epoch = epoch;
    this.#options = options;
    const { clock } = options.deps;
    this.#host = {
      ...options,
      wakeTimes: new WakeTimes(clock, epoch),
      announcements: new ChangeLog(clock, epoch),
      turns: new ChangeLog(clock, epoch),
      expectWake: (atMs) => this.#expectWake(atMs),
      onVacated: (actor) => this.#cells.delete(actor),
      onFenced: () => options.onFenced(shard, epoch),
    };
    this.#alarm = new Alarm(clock, () => void this.#wakeDueActors());
    this.#expectWake(0);
  }

  /** The addresses of the actors that are at work, and its own if it is waking some. */
  get working(): string[] {
    const working: string[] = this.#scans > 0 ? [shardAddress(this.#shard)] : [];
    for (const [actor, cell] of this.#cells) if (cell.isWorking) working.push(actor);
    return working;
  }

  receive(address: string, name: string, body: unknown): Promise<unknown> {
    if (isShardAddress(address))
      return this.#readChanges(name as keyof ShardProtocol, body as ChangeQuery);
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
    this.#host.announcements.close();
    this.#host.turns.close();
    await this.#keepOnly(() => false);
  }

  async #readChanges(log: keyof ShardProtocol, query: ChangeQuery): Promise<Changes> {
    const changes = await this.#host[log].read(query);
    if (!changes) throw moved();
    return changes;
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
    const kind = this.#kindOf(actor);
    assert(kind, `no such kind of actor: ${actor}`);
    const cell = new Cell(kind, { actor, shard: this.#shard, epoch: this.#epoch }, this.#host);
    this.#cells.set(actor, cell);
    return cell;
  }

  #kindOf(actor: string): ActorKind | undefined {
    const kind = actor.slice(0, actor.indexOf('/'));
    return this.#options.kinds.find(({ name }) => name === kind);
  }

  #expectWake(atMs: number): void {
    if (!this.#closed) this.#alarm.ringBy(atMs);
  }

  async #wakeDueActors(): Promise<void> {
    const { clock, logger, storage } = this.#options.deps;
    const { wakeTimes } = this.#host;
    this.#expectWake(clock.now() + (this.#options.scanIntervalMs ?? SCAN_INTERVAL_MS));
    const renewsFar = wakeTimes.takeSetBack() || this.#mustRenewFar;
    this.#mustRenewFar = false;
    this.#scans += 1;
    try {
      for (let after: Wake | undefined; ;) {
        const page = await storage.state.wakes(this.#shard, WAKE_PAGE, after);
        if (this.#closed) return;
        const due: string[] = [];
        for (const wake of page) {
          after = wake;
          if (this.#isActive(wake.actor)) continue;
          const dueAtMs = wakeTimes.dueAtMs(wake.atMs);
          const isDue = dueAtMs <= clock.now() || (renewsFar && wakeTimes.isFar(wake.atMs));
          if (!isDue) this.#expectWake(dueAtMs);
          // A kind that only a newer version knows must not keep the others asleep.
          else if (this.#kindOf(wake.actor)) due.push(wake.actor);
          if (!isDue) after = wakeTimes.skipFrom(wake);
        }
        await Promise.all(due.map((actor) => this.#options.waking.run(() => this.#wake(actor))));
        if (page.length < WAKE_PAGE || !after) return;
      }
    } catch (error) {
      this.#mustRenewFar ||= renewsFar;
      const level = hasCode(error, ...UNREADABLE) ? 'error' : 'debug';
      logger[level]({ shard: this.#shard, cause: causeOf(error) }, 'cannot read the wake index');
      this.#expectWake(clock.now() + SCAN_RETRY_MS);
    } finally {
      this.#scans -= 1;
    }
  }

  /** An active actor keeps its own time, whatever its entry says. */
  #isActive(actor: string): boolean {
    return this.#cells.get(actor)?.isActive ?? false;
  }

  async #wake(actor: string): Promise<void> {
    if (this.#closed || this.#isActive(actor)) return;
    const cell = this.#cellOf(actor);
    cell.poke();
    await settlesWithin(this.#options.deps.clock, WAKE_WAIT_MS, Promise.resolve(cell.settled));
  }
}
