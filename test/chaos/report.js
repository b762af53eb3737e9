import { groupBy, sum } from '../../dist/src/lib/collections.js';
import { pauses } from './checker.js';

const graceful = ({ pauseMs, refusals }) => pauseMs <= 500 && refusals.length === 0;

/** Printed and never asserted: they hold on an idle machine, and tests run on any. */
const TARGETS = {
  sigkill: ['3 s', ({ pauseMs }) => pauseMs <= 3000],
  sigterm: ['500 ms, no error', graceful],
  join: ['500 ms, no error', graceful],
  'nats-leader': [
    'election + 2 s, no shard moved',
    ({ pauseMs, electionMs, shardsMoved }) => pauseMs <= electionMs + 2000 && shardsMoved === 0,
  ],
};

/** Each fault, with the pause and the refusals from it until the next. */
export function costsOf(history) {
  return pauses(history).map(({ pauseMs }, index) => {
    const [fault, next] = history.faults.slice(index);
    const refusals = history.refusals.filter(
      ({ atMs }) => atMs >= fault.atMs && atMs < (next?.atMs ?? Infinity),
    );
    return { ...fault, pauseMs, refusals };
  });
}

export function describeCost({ name, pauseMs, refusals, electionMs, shardsMoved }) {
  const line = `${name}: paused ${Math.round(pauseMs)} ms, ${refusals.length} errors`;
  if (electionMs !== undefined)
    return `${line}, election ${Math.round(electionMs)} ms, ${shardsMoved} shards moved`;
  return TARGETS[name]?.[1] === graceful && refusals[0] ? `${line} (${refusals[0].cause})` : line;
}

/** The lines of a table with a row for each kind of fault. */
export function tabulate(costs) {
  const rows = Array.from(
    groupBy(costs, ({ name }) => name),
    ([name, own]) => {
      const sorted = own.map(({ pauseMs }) => Math.round(pauseMs)).sort((a, b) => a - b);
      const [target, isMet] = TARGETS[name] ?? [];
      return [
        name,
        own.length,
        sorted[Math.floor(sorted.length / 2)],
        sorted.at(-1),
        sum(own, ({ refusals }) => refusals.length),
        target ? `${target}: met ${own.filter(isMet).length} of ${own.length}` : '',
      ];
    },
  );
  return [['fault', 'times', 'median ms', 'longest ms', 'errors', 'target'], ...rows].map(
    ([name, ...cells]) => {
      const target = cells.pop();
      return `${name.padEnd(12)}${cells.map((cell) => String(cell).padStart(11)).join('')}  ${target}`;
    },
  );
}
