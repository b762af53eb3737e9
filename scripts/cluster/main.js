// `npm run cluster`: three NATS servers and three nodes on this machine, until Ctrl-C.
import { randomBytes } from 'node:crypto';
import { resolve } from 'node:path';
import { startCompose } from './compose.js';
import { findNatsServer, NO_NATS } from './nats-binary.js';

const TOKEN = 'ACTORMESH_SECURITY_GATE_ADMIN_TOKEN';
const stopped = new Promise((stop) => {
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, stop);
});

try {
  const natsCommand = findNatsServer();
  if (!natsCommand) throw new Error(NO_NATS);
  const folder = resolve('data/cluster');
  const token = process.env[TOKEN] || randomBytes(12).toString('hex');
  const { servers, nodes, stop } = await startCompose({
    natsCommand,
    folder,
    environment: { [TOKEN]: token },
  });

  for (const { name, url, pid } of servers) console.log(`${name}  ${url}  pid ${pid}`);
  for (const { id, url, pid } of nodes) console.log(`${id}  ${url}   pid ${pid}`);
  console.log(`\nThe data is in ${folder}. Ctrl-C stops the cluster. To look at it:`);
  console.log(`  npx actormesh cluster --admin-token ${token}\n`);
  for (const { id, log } of nodes) log.on('line', (line) => console.error(`${id} ${line}`));
  await stopped;
  await stop();
} catch (error) {
  console.error(`cannot start the cluster: ${error.message}`);
  process.exitCode = 1;
}
