import { formatNumber as format } from '../src/cli/units.js';
import type { Figures } from './cases/case.js';

/** A Markdown table with a column for each system, and the ratio of the first to each other. */
export function tableOf(bySystem: ReadonlyMap<string, Figures>): string {
  const [first = '', ...others] = bySystem.keys();
  const samplesOf = (system: string, figure: string) => bySystem.get(system)?.[figure] ?? [];
  const head = ['', ...bySystem.keys(), ...others.map((other) => `${first} / ${other}`)];
  const rows = Object.keys(bySystem.get(first) ?? {}).map((figure) => [
    figure,
    ...[first, ...others].map((system) => summaryOf(samplesOf(system, figure))),
    ...others.map((other) =>
      format(median(samplesOf(first, figure)) / median(samplesOf(other, figure))),
    ),
  ]);
  const widths = head.map((_, at) =>
    Math.max(...[head, ...rows].map((row) => row[at]?.length ?? 0)),
  );
  return [head, widths.map((width) => '-'.repeat(width)), ...rows]
    .map((row) => `| ${row.map((cell, at) => cell.padEnd(widths[at] ?? 0)).join(' | ')} |`)
    .join('\n');
}

function summaryOf(samples: readonly number[]): string {
  const spread = ` (${format(Math.min(...samples))} to ${format(Math.max(...samples))})`;
  return format(median(samples)) + (samples.length > 1 ? spread : '');
}

export function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return ((sorted[Math.floor(middle)] ?? NaN) + (sorted[Math.ceil(middle)] ?? NaN)) / 2;
}
