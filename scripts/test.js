// Runs tap, and closes with the line `N passed, N failed`.
import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';

const report = 'dist/run.tap';
const { status } = spawnSync('tap', ['-o', report, ...process.argv.slice(2)], {
  stdio: 'inherit',
  shell: process.platform === 'win32',
});

const tap = readFileSync(report, 'utf8');
const totals = tap.match(/^# \{ total: .*\}$/m)?.[0] ?? '';
const count = (name) => Number(new RegExp(`${name}: (\\d+)`).exec(totals)?.[1] ?? 0);
// A test file that was killed fails without adding to the count of failed assertions.
const failed = Math.max(count('fail'), tap.match(/^not ok /gm)?.length ?? 0);
const skipped = count('skip') > 0 ? `, ${count('skip')} skipped` : '';
console.log(`${count('pass')} passed, ${failed} failed${skipped}`);
process.exit(status ?? 1);
