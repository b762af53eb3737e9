import type { StateStore } from '../ports/index.js';
import { isDeleted } from './chain.js';
import type { Chains } from './chains.js';

export function jetStreamStateStore(chains: Chains): StateStore {
  return {
    async claim(fence) {
      const { entries, head } = await chains.claim(fence, { isStateGone: false }, () => false);
      return { entries, wakeAtMs: head.wakeAtMs };
    },

    write: (fence, change) =>
      chains.write(fence, 'isStateGone', async (chain) => {
        await chain.write(fence, { change });
      }),

    forget: (fence) =>
      chains.write(fence, 'isStateGone', async (chain, slot) => {
        const change = { puts: [], deletes: chain.entries.map(([key]) => key), wakeAtMs: Infinity };
        const { head, sequence } = await chain.write(fence, {
          change,
          head: { isStateGone: true },
          asSnapshot: true,
        });
        if (!isDeleted(head)) return;
        // A purged chain fences nobody. That is safe, since there is no state that a deposed owner could miss.
        slot.chain = undefined;
        await slot.location.stream.purge(`${slot.location.subject}.>`, sequence + 1);
      }),

    wakes: (shard, limit, after) => chains.wakes.list(shard, limit, after),
  };
}
