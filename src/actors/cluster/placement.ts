import { crc32 } from 'node:zlib';
import { range } from '../../lib/collections.js';

/** CRC-32 alone is linear, so its scores for different shards would be correlated. */
function score(seed: number, shard: number): number {
  let bits = seed ^ Math.imul(shard + 1, 0x9e3779b1);
  bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
  return (bits ^ (bits >>> 16)) >>> 0;
}

/**
 * Rendezvous hashing: the name that scores highest for a shard should own it. Adding or removing
 * a name moves only the shards that it wins or held.
 */
export function placeShards(names: readonly string[], shards: number): (string | undefined)[] {
  const seeded = names.toSorted().map((name) => ({ name, seed: crc32(name) }));
  return range(shards).map((shard) => {
    let winner: string | undefined;
    let best = -1;
    for (const { name, seed } of seeded) {
      const points = score(seed, shard);
      if (points > best) [winner, best] = [name, points];
    }
    return winner;
  });
}
