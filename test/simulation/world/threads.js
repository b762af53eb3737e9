import { Packr } from 'msgpackr';
import { Pipe } from './world.js';

const packr = new Packr({ useRecords: false, variableMapSize: true });

/** The two ends of a `Link` between threads. As on a port, what is sent together arrives together. */
export function linkThreads(world, threads) {
  const receivers = [];
  return [0, 1].map((own) => {
    const pipe = new Pipe(world, threads[1 - own]);
    let batch = { event: -1 };
    return {
      listen: (receive) => void (receivers[own] = receive),
      send(envelope) {
        if (batch.event !== world.scheduler.events) {
          const { packed } = (batch = { event: world.scheduler.events, packed: [] });
          pipe.send(world.random.scaled(0.02, 1), () => {
            for (const bytes of packed) receivers[1 - own](packr.unpack(bytes));
          });
        }
        batch.packed.push(packr.pack(envelope));
      },
    };
  });
}
