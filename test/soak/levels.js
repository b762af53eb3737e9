import { median } from '../../dist/bench/report.js';

/** How far a level may rise from the middle third of a run to the last: by a share, and by so much. */
const SLACK = {
  heapMb: [0.03, 1],
  memoryMb: [0.1, 10],
  filesMb: [0.1, 5],
  handles: [0.1, 10],
  timers: [0.1, 20],
};

export const MEASURES = Object.keys(SLACK);

/** A measure's median in each third of the readings. The first third is the warm-up. */
export function levelsOf(readings, measure) {
  const third = readings.length / 3;
  const thirds = [0, 1, 2].map((index) =>
    median(readings.slice(index * third, (index + 1) * third).map((each) => each[measure])),
  );
  const [share, amount] = SLACK[measure];
  return { thirds, isLevel: thirds[2] <= thirds[1] * (1 + share) + amount };
}
