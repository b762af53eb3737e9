import { Pipe } from './world.js';

/** Threads share no objects. Bytes are never changed, and packing would cost a sixth of a run. */
function copy(value) {
  if (typeof value !== 'object' || value === null || value instanceof Uint8Array) return value;
  if (Array.isArray(value)) return value.map(copy);
  const fields = { ...value };
  for (const name in fields) {
    if (typeof fields[name] === 'object') fields[name] = copy(fields[name]);
  }
  return fields;
}

/** The two ends of a `PeerLink` between threads. As on a port, what is sent together arrives together. */
export function linkThreads(world, threads) {
  const receivers = [];
  return [0, 1].map((own) => {
    const pipe = new Pipe(world, threads[1 - own]);
    let batch = { event: -1 };
    return {
      listen: (receive) => void (receivers[own] = receive),
      send(message) {
        if (batch.event !== world.scheduler.events) {
          const { messages } = (batch = { event: world.scheduler.events, messages: [] });
          pipe.send(world.random.scaled(0.02, 1), () => {
            for (const each of messages) receivers[1 - own](each);
          });
        }
        batch.messages.push(copy(message));
      },
    };
  });
}
