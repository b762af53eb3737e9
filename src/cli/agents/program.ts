import { type ChildProcess, spawn } from 'node:child_process';
import { access, constants, stat } from 'node:fs/promises';
import { delimiter, join, sep } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { ignore } from '../../lib/async.js';
import { describeSystemError } from '../system-error.js';

/** From SIGTERM to SIGKILL. */
const KILL_GRACE_MS = 2000;
/** A failure's cause is cut at 1,000 characters, and the end of the output says most. */
const STDERR_LENGTH_MAX = 800;
/** Each chunk takes room in the task, so output that comes this close together goes as one. */
const LINGER_MS = 20;
const HAS_GROUPS = process.platform !== 'win32';

/** A program that is run once for each task. No shell ever sees its arguments or its input. */
export class Program {
  readonly #command: string;
  readonly #args: readonly string[];
  readonly #running = new Set<ChildProcess>();

  constructor(command: string, args: readonly string[]) {
    this.#command = command;
    this.#args = args;
  }

  /** Throws unless it is there to be run. */
  async check(): Promise<void> {
    const command = this.#command;
    const isPath = command.includes('/') || command.includes(sep);
    const folders = (process.env.PATH ?? '/usr/bin:/bin').split(delimiter);
    for (const path of isPath ? [command] : folders.map((folder) => join(folder, command))) {
      for (const ending of HAS_GROUPS ? [''] : ['', '.exe', '.com'])
        if (await isExecutable(path + ending)) return;
    }
    const cause = isPath ? 'it is not an executable file' : 'there is no such program on the PATH';
    throw new Error(`cannot run ${JSON.stringify(command)}: ${cause}`);
  }

  /** Its output as it comes, in whole characters. It throws unless the program exits with 0. */
  async *run(input: string, env: NodeJS.ProcessEnv, signal: AbortSignal): AsyncGenerator<string> {
    signal.throwIfAborted();
    // In a group of its own, a cancel reaches what it starts, and the terminal's Ctrl-C does not.
    const child = spawn(this.#command, this.#args, { env, detached: HAS_GROUPS });
    this.#running.add(child);
    const failure = new Promise<string | undefined>((resolve) => {
      child.on('error', (error) => resolve(`could not be run: ${describeSystemError(error)}`));
      child.on('close', (code, killer) => {
        if (code === 0) resolve(undefined);
        else resolve(killer ? `was ended by ${killer}` : `exited with status ${code ?? 1}`);
      });
    }).finally(() => this.#running.delete(child));
    const end = () => this.#end(child);
    signal.addEventListener('abort', end);

    try {
      let stderr = '';
      child.stderr.setEncoding('utf8').on('data', (text: string) => {
        stderr = (stderr + text).slice(-STDERR_LENGTH_MAX);
      });
      // A program need not read its input.
      child.stdin.on('error', ignore).end(input);
      for await (const text of child.stdout.setEncoding('utf8') as AsyncIterable<string>) {
        yield text;
        await sleep(LINGER_MS);
      }
      const cause = await failure;
      const stderrTail = stderr.replace(/^\p{Surrogate}/u, '').trim();
      if (cause) throw new Error(`the program ${cause}${stderrTail && `: ${stderrTail}`}`);
    } finally {
      signal.removeEventListener('abort', end);
      if (!signal.aborted) end();
    }
  }

  killAll(): void {
    for (const child of this.#running) kill(child, 'SIGKILL');
  }

  #end(child: ChildProcess): void {
    if (!this.#running.has(child)) return;
    kill(child, 'SIGTERM');
    const timer = setTimeout(() => {
      kill(child, 'SIGKILL');
      // Something that has left the group may hold the other ends.
      for (const pipe of child.stdio) pipe?.destroy();
    }, KILL_GRACE_MS);
    child.once('close', () => {
      clearTimeout(timer);
      kill(child, 'SIGKILL');
    });
  }
}

function kill(child: ChildProcess, signal: NodeJS.Signals): void {
  try {
    if (HAS_GROUPS && child.pid !== undefined) process.kill(-child.pid, signal);
    else child.kill(signal);
  } catch {
    // It has ended already.
  }
}

async function isExecutable(path: string): Promise<boolean> {
  try {
    await access(path, constants.X_OK);
    return (await stat(path)).isFile();
  } catch {
    return false;
  }
}
