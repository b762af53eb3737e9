// The manual's commands as a new user pastes them. ACTORMESH_TEST_NODES lists other Nodes' folders.
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, existsSync, writeFileSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { scratchFolder } from '../support/folders.js';
import { blockOf, pageOf } from '../support/manual.js';
import { ROOT } from '../support/packed.js';
import { eventually } from '../support/wait.js';

export const OWN_NODE = dirname(process.execPath);
export const NODES = [OWN_NODE, ...(process.env.ACTORMESH_TEST_NODES?.split(delimiter) ?? [])];
const DRIVERS = Object.keys(JSON.parse(pageOf('package.json')).peerDependencies);

/** A terminal in a folder, with one Node first on its PATH. */
export function terminal(cwd, node) {
  const env = {
    ...process.env,
    PATH: node + delimiter + process.env.PATH,
    ACTORMESH_RUNTIME_PORT: '0',
    ACTORMESH_STORAGE_DATA: scratchFolder(),
  };
  const run = async (script) =>
    (await promisify(execFile)('bash', ['-ec', script], { cwd, env })).stdout;

  /** Leaves a command running until the test ends. Resolves once its output matches. */
  async function start(t, command, awaited) {
    const child = spawn('bash', ['-c', command], { cwd, env, detached: true });
    const closed = once(child, 'close');
    const isRunning = () => child.exitCode === null && child.signalCode === null;
    t.teardown(async () => {
      // As Ctrl-C does, to the whole group.
      if (isRunning()) process.kill(-child.pid, 'SIGINT');
      await closed;
    });
    let output = '';
    for (const stream of [child.stdout, child.stderr])
      stream.on('data', (text) => (output += text));
    return eventually(() => {
      if (!isRunning()) throw new Error(`${command} ended:\n${output}`);
      return awaited.exec(output);
    });
  }
  return { run, start };
}

const asModule = (code) => `node --input-type=module <<'END'\n${code}END`;

export async function followManual(t, { run, start }, serve) {
  const [, url] = await start(t, serve, /listening on (\S+)\n/);

  const answers = await run(blockOf('README.md', '/events/ack', url));
  t.match(answers, /"accepted".*"subscriptionId".*"total":19\.90.*"acked"/s, 'curl');

  const program = asModule(blockOf('README.md', 'actormesh/client', url));
  await t.resolves(start(t, program, /\{ total: 42 \}/), 'the client');

  const task = await run(blockOf('docs/agents.md', '/reply', url));
  t.match(task, /"COMPLETED".*"hi yourself"/, 'an agent with curl');
}

async function runExamples(t, { run }) {
  t.match(await run('node examples/agents.js'), /gave to the counter: 3\n$/);
  t.match(await run('node examples/lambda.js'), /name: '\w+'/);
}

export async function install(source, node) {
  const project = scratchFolder();
  writeFileSync(join(project, 'package.json'), '{"type":"module"}');
  cpSync(join(ROOT, 'examples'), join(project, 'examples'), { recursive: true });
  await terminal(project, node).run(
    `npm install --no-audit --no-fund --prefer-offline '${source}'`,
  );
  return project;
}

export async function useInstalled(t, project, node) {
  const here = terminal(project, node);
  t.comment(`Node ${await here.run('node --version')}`);
  const drivers = DRIVERS.filter((name) => existsSync(join(project, 'node_modules', name)));
  t.strictSame(drivers, [], 'no driver comes with it');
  await followManual(t, here, 'npx --no actormesh serve');
  await runExamples(t, here);
}
