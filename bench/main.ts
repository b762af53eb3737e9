import { mkdtempSync, rmSync } from 'node:fs';
import { availableParallelism, cpus } from 'node:os';
import { join, resolve } from 'node:path';
import { Command, InvalidArgumentError, Option } from 'commander';
import { messageOf } from '../src/model/errors.js';
import type { Plan } from './cases/case.js';
import { CASES } from './cases/index.js';
import { EVENT_BYTES, KEYS } from './load/events.js';
import { tableOf } from './report.js';
import { SYSTEMS } from './systems/index.js';

type Flags = Omit<Plan, 'systems'> & { cases: string[]; systems: string[]; json?: boolean };

function count(text: string): number {
  if (!/^[1-9]\d*$/.test(text))
    throw new InvalidArgumentError('It must be a whole number above 0.');
  return Number(text);
}

function someOf(flags: string, what: string, known: readonly { name: string }[]): Option {
  const names = known.map(({ name }) => name);
  return new Option(flags, what).choices(names).default(names, 'all');
}

async function run(flags: Flags): Promise<void> {
  if (process.platform !== 'linux') throw new Error('it reads /proc, so it needs Linux');
  const say = flags.json ? console.error : console.log;
  const systems = SYSTEMS.filter(({ name }) => flags.systems.includes(name)).filter((system) => {
    const reason = system.skipReason?.();
    if (reason) say(`${system.name} is skipped: ${reason}.`);
    return !reason;
  });
  if (systems.length === 0) throw new Error('there is no system to measure');

  const scratch = mkdtempSync(join(resolve(flags.scratch), 'scratch-'));
  process.once('exit', () => rmSync(scratch, { recursive: true, force: true, maxRetries: 3 }));
  const plan = { ...flags, systems, scratch };
  say(`${availableParallelism()} cores of ${cpus()[0]?.model ?? '?'}, Node ${process.version}.`);
  say(`Events of ${EVENT_BYTES} bytes over ${KEYS} keys.`);
  say(`Median (lowest to highest) of ${flags.rounds} rounds.`);

  const results: Record<string, object> = {};
  for (const chosen of CASES.filter(({ name }) => flags.cases.includes(name))) {
    say(`\n## ${chosen.name}\n\n${chosen.describe(plan)}\n`);
    const bySystem = await chosen.run(plan);
    say(tableOf(bySystem));
    results[chosen.name] = Object.fromEntries(bySystem);
  }
  if (flags.json) console.log(JSON.stringify(results));
}

// Exiting is what ends the children and removes their data.
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => process.exit(1));

try {
  await new Command('npm run bench --')
    .addOption(someOf('--cases <names...>', 'what to measure', CASES))
    .addOption(someOf('--systems <names...>', 'what to run', SYSTEMS))
    .option('--rounds <count>', 'rounds that count, after one to warm up', count, 5)
    .option('--events <count>', 'events in a round of throughput', count, 200_000)
    .option('--in-flight <count>', 'unconfirmed publishes, and unacked deliveries', count, 1000)
    .option('--rate <count>', 'events a second, for latency', count, 1000)
    .option('--seconds <count>', 'length of a round of latency', count, 5)
    .option('--backlog <count>', 'the large backlog; the small one is a tenth', count, 1_000_000)
    // Not the system's temporary folder, which is often in memory, where a sync costs nothing.
    .option('--scratch <folder>', 'a folder on the disk to measure', import.meta.dirname)
    .option('--json', 'print every sample as JSON, and the tables to standard error')
    .action(run)
    .parseAsync();
} catch (error) {
  console.error(`bench: ${messageOf(error)}`);
  process.exit(1);
}
