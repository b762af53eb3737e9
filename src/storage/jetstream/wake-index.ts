import { ignore, Serial } from '../../lib/async.js';
import { entryOf } from '../../lib/collections.js';
import { defineFormat } from '../ports/format.js';
import type { Fence, Wake } from '../ports/index.js';
import { type StreamLocation, tokenOf } from './layout.js';

const wakeFormat = defineFormat<Wake>('an entry of the wake index', 1);

interface ShardWakes {
  /** For each actor, the time of each of its entries, by sequence. */
  readonly actors: Map<string, Map<number, number>>;
  readonly reading: Serial;
  readThrough: number;
}

/**
 * Entries are added before the commit that needs them, and purged only below a sequence that a
 * commit has outdated. So whatever a deposed owner still does, it can at worst wake an actor for
 * nothing, and the next claim clears that up.
 */
export class WakeIndex {
  readonly #location: StreamLocation;
  readonly #shards = new Map<number, ShardWakes>();

  constructor(location: StreamLocation) {
    this.#location = location;
  }

  async list(shard: number, limit: number, after?: Wake): Promise<Wake[]> {
    const wakes = this.#shardOf(shard);
    if (!after) await wakes.reading.run(() => this.#readNew(shard, wakes));
    return Array.from(wakes.actors, ([actor, times]) => ({
      atMs: Math.min(...times.values()),
      actor,
    }))
      .filter((wake) => !after || compare(wake, after) > 0)
      .sort(compare)
      .slice(0, limit);
  }

  /** The sequences of the actor's entries, as far as this node has seen them. */
  sequencesOf({ shard, actor }: Fence): number[] {
    return [...(this.#shards.get(shard)?.actors.get(actor)?.keys() ?? [])];
  }

  /** Resolves to the entry's sequence. Infinity needs no entry, and gives 0. */
  async add(fence: Fence, atMs: number): Promise<number> {
    if (atMs === Infinity) return 0;
    const { stream } = this.#location;
    const wake = { actor: fence.actor, atMs };
    const sequence = await stream.append(this.#subjectOf(fence), wakeFormat.encode(wake));
    this.#note(fence.shard, wake, sequence);
    return sequence;
  }

  async removeBefore(fence: Fence, sequence: number): Promise<void> {
    // An entry that stays behind is harmless.
    await this.#location.stream.purge(this.#subjectOf(fence), sequence).catch(ignore);
    const { actors } = this.#shardOf(fence.shard);
    const times = actors.get(fence.actor);
    for (const own of times?.keys() ?? []) if (own < sequence) times?.delete(own);
    if (times?.size === 0) actors.delete(fence.actor);
  }

  async #readNew(shard: number, wakes: ShardWakes): Promise<void> {
    const { stream, subject } = this.#location;
    const added = stream.scan(`${subject}.${shard}.*`, wakes.readThrough + 1);
    for await (const { sequence, bytes } of added) {
      this.#note(shard, wakeFormat.decode(bytes), sequence);
      wakes.readThrough = sequence;
    }
  }

  #note(shard: number, { actor, atMs }: Wake, sequence: number): void {
    entryOf(this.#shardOf(shard).actors, actor, () => new Map()).set(sequence, atMs);
  }

  #shardOf(shard: number): ShardWakes {
    return entryOf(this.#shards, shard, () => ({
      actors: new Map(),
      reading: new Serial(),
      readThrough: 0,
    }));
  }

  #subjectOf({ shard, actor }: Fence): string {
    return `${this.#location.subject}.${shard}.${tokenOf(actor)}`;
  }
}

function compare(a: Wake, b: Wake): number {
  return a.atMs - b.atMs || Buffer.compare(Buffer.from(a.actor), Buffer.from(b.actor));
}
