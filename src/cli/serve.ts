import { deferred } from '../model/async.js';
import type { Flags } from '../server/load-settings.js';
import { createServer } from '../server/server.js';

export async function serve(flags: Flags): Promise<void> {
  // npm passes on a signal that the terminal has also sent, so a repeat must not cut the drain short.
  const stop = deferred<undefined>();
  for (const signal of ['SIGTERM', 'SIGINT']) process.on(signal, () => stop.resolve(undefined));

  const server = await createServer(flags);
  console.log(`listening on ${server.url}`);
  const failure = await Promise.race([stop.promise, server.closed]);
  await server.close();
  if (failure) throw failure;
}
