import { createHash, randomInt } from 'node:crypto';

/** CHAOS_SEED repeats a run's choices, though not its timing. */
export const seed = process.env.CHAOS_SEED ?? String(randomInt(2 ** 32));

/** Numbers in [0, 1). Each name has a series of its own, whatever the others draw. */
export function randomSeries(name) {
  let count = 0;
  return () =>
    createHash('sha256').update(`${seed}/${name}/${count++}`).digest().readUInt32BE() / 2 ** 32;
}
