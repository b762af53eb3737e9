import t from 'tap';
import { range } from '../../../../dist/src/lib/collections.js';
import { openLmdbStorage } from '../../../../dist/src/storage/lmdb/index.js';
import { memoryStorage } from '../../../simulation/world/memory-storage.js';
import { scratchFolder } from '../../../support/folders.js';
import { checkAgainstModel } from './model.js';

const SEEDS = Number(process.env.SEEDS ?? 24);

t.test('it agrees with a Map across crashes and hand-offs, and leaves nothing', async (t) => {
  for (const seed of range(SEEDS))
    await t.resolves(checkAgainstModel(memoryStorage(), seed, 120), `seed ${seed}`);
});

t.test('it does so on LMDB', async (t) => {
  const storage = await openLmdbStorage(scratchFolder());
  t.teardown(() => storage.close());
  await t.resolves(Promise.all(range(6).map((seed) => checkAgainstModel(storage, seed, 60))));
});
