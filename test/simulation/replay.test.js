import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { simulate } from './simulate.js';

function command(...flags) {
  const script = fileURLToPath(new URL('./run.js', import.meta.url));
  return spawnSync(process.execPath, [script, ...flags], { encoding: 'utf8', env: {} });
}

async function traced(seed) {
  const trace = [];
  const { digest } = await simulate(seed, { print: (line) => trace.push(line) });
  return { digest, trace: trace.join('\n') };
}

t.test('a seed replays exactly, whatever ran before it', async (t) => {
  const seeds = [1, 2, 3, 4, 5];
  const first = new Map();
  for (const seed of seeds) first.set(seed, await traced(seed));
  for (const seed of seeds.toReversed()) t.strictSame(await traced(seed), first.get(seed));
  const digests = new Set(Array.from(first.values(), ({ digest }) => digest));
  t.equal(digests.size, seeds.length, 'and other seeds are other runs');
});

t.test('the command replays a seed in another process, with no trace to print', async (t) => {
  const { digest } = await traced(6);
  t.match(command('--seed', '6'), { status: 0, stdout: `digest ${digest}\n` });
});

t.test('the command refuses a count that is none', async (t) => {
  t.match(command('--seeds', '0'), { status: 2, stderr: '--seeds must be a whole number' });
});
