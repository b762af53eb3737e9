import { findNatsServer, NO_NATS } from '../../scripts/cluster/nats-binary.js';
import { startNatsCluster } from '../../scripts/cluster/nats-servers.js';
import { scratchFolder } from './folders.js';

/** The command of nats-server. Without one the whole test file is skipped, or in CI fails. */
export function requireNats(t) {
  const command = findNatsServer();
  if (command) return command;
  if (process.env.CI === 'true') throw new Error(NO_NATS);
  console.error(`\n*** THE CLUSTER TESTS ARE SKIPPED: ${NO_NATS} ***\n`);
  t.plan(0, NO_NATS);
  process.exit(0);
}

/** Three real servers with JetStream, until the test ends. */
export async function startNats(t) {
  const servers = await startNatsCluster(requireNats(t), scratchFolder());
  t.teardown(() => Promise.all(servers.map((server) => server.kill())));
  return { servers, urls: servers.map(({ url }) => url) };
}
