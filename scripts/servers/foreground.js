import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

const START_TIMEOUT_MS = 120_000;

export async function isListening(port) {
  const socket = connect(port, '127.0.0.1');
  return once(socket, 'connect')
    .then(
      () => true,
      () => false,
    )
    .finally(() => socket.destroy());
}

/** Runs a server as a child, and resolves once it listens. It gives the function that kills it. */
export async function runInForeground(program, args, { port, ...options }) {
  let output = '';
  const child = spawn(program, args, { ...options, stdio: ['ignore', 'pipe', 'pipe'] });
  for (const stream of [child.stdout, child.stderr])
    stream.on('data', (chunk) => (output = (output + chunk).slice(-4000)));
  const exited = once(child, 'exit');
  const kill = () => child.kill('SIGKILL');
  process.prependOnceListener('exit', kill);
  const stop = async () => {
    process.off('exit', kill);
    kill();
    await exited;
  };
  for (
    const deadlineMs = Date.now() + START_TIMEOUT_MS;
    !(await isListening(port));
    await sleep(50)
  ) {
    if (child.exitCode === null && Date.now() < deadlineMs) continue;
    await stop();
    throw new Error(`${program} did not start:\n${output}`);
  }
  return stop;
}
