import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

const START_TIMEOUT_MS = 120_000;

export async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}

/** Starts a server, and resolves once `connect` does: to its client, and a way to end the server. */
export async function launch(program, args, { connect, stopSignal = 'SIGKILL', ...options }) {
  const child = spawn(program, args, { ...options, stdio: ['ignore', 'pipe', 'pipe'] });
  let output = '';
  for (const stream of [child.stdout, child.stderr])
    stream.on('data', (chunk) => (output = (output + chunk).slice(-4000)));
  const exited = once(child, 'exit');
  const kill = () => child.kill(stopSignal);
  process.once('exit', kill);
  const stop = async () => {
    process.off('exit', kill);
    kill();
    await exited;
  };

  for (const deadlineMs = Date.now() + START_TIMEOUT_MS; ; await sleep(100)) {
    try {
      return { client: await connect(), stop };
    } catch (cause) {
      if ((child.exitCode ?? child.signalCode) === null && Date.now() < deadlineMs) continue;
      await stop();
      throw new Error(`${program} did not start:\n${output}`, { cause });
    }
  }
}
