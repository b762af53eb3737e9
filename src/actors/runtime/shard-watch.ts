import { ignore } from '../../lib/async.js';
import { backoffMs, type Clock, sleep } from '../../lib/clock.js';
import { entryOf } from '../../lib/collections.js';
import { type Ask, shardAddress, shardOf } from './address.js';
import type { ChangePosition, Changes } from './change-log.js';

/** A query is renewed this often, which finds a new owner even if the old one says nothing. */
const WAIT_MS = 20_000;
const RETRY_MS = 10;
const RETRY_MS_MAX = 500;

/** Whatever a watcher keeps about one actor. */
interface Watched {
  readonly address: string;
}

/** A version of Infinity says that announcements may have been missed. */
export type Watcher<T> = (watched: T, version: number) => void;

/** By the actor's address. */
type Watchers = Map<string, Map<Watched, Watcher<never>>>;

/**
 * Hears what actors announce, for all the watchers on one thread. It keeps one query waiting at
 * each shard, so a watched actor can be passivated, and costs nothing until it changes.
 */
export class ShardWatch {
  readonly #ask: Ask;
  readonly #clock: Clock;
  readonly #shards = new Map<number, Watchers>();

  constructor(ask: Ask, clock: Clock) {
    this.#ask = ask;
    this.#clock = clock;
  }

  /** The watcher hears of all that is announced from now on. */
  add<T extends Watched>(watched: T, watcher: Watcher<T>): void {
    const shard = shardOf(watched.address);
    const isNew = !this.#shards.has(shard);
    const watchers = entryOf(this.#shards, shard, () => new Map());
    entryOf(watchers, watched.address, () => new Map()).set(watched, watcher);
    if (isNew) void this.#follow(shard, watchers);
  }

  delete(watched: Watched): void {
    const watchers = this.#shards.get(shardOf(watched.address));
    const own = watchers?.get(watched.address);
    if (own?.delete(watched) && own.size === 0) watchers?.delete(watched.address);
  }

  async #follow(shard: number, watchers: Watchers): Promise<void> {
    const address = shardAddress(shard);
    let since: ChangePosition | null = null;
    for (let failures = 0; watchers.size > 0;) {
      const query = { since, waitMs: WAIT_MS };
      // The shard has no owner or is out of reach, which the cluster reports by itself.
      const changes = (await this.#ask(address, 'announcements', query, WAIT_MS).catch(ignore)) as
        Changes | undefined;
      if (!changes) {
        if (watchers.size > 0)
          await sleep(this.#clock, backoffMs(++failures, RETRY_MS, RETRY_MS_MAX));
        continue;
      }
      failures = 0;
      since = changes.position;
      const actors =
        changes.actors ?? Array.from(watchers.keys(), (all) => [all, Infinity] as const);
      for (const [actor, version] of actors)
        watchers.get(actor)?.forEach((watcher, watched) => watcher(watched as never, version));
    }
    this.#shards.delete(shard);
  }
}
