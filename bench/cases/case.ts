import { Rig } from '../rig.js';
import type { System } from '../systems/system.js';

export interface Plan {
  readonly systems: readonly System[];
  readonly scratch: string;
  readonly events: number;
  readonly rounds: number;
  readonly inFlight: number;
  readonly rate: number;
  readonly seconds: number;
  readonly backlog: number;
}

/** The samples of each figure, by its label. */
export type Figures = Record<string, number[]>;

/** Something to find out. To add one, write a file like the others and list it in index.ts. */
export interface Case {
  readonly name: string;
  describe(plan: Plan): string;
  /** Resolves to the figures of each system, by its name. */
  run(plan: Plan): Promise<Map<string, Figures>>;
}

type Sample = Record<string, number>;

/**
 * Starts all the systems, warms each up with a round that is not counted, and then lets them take
 * turns, so that a drift of the machine falls on all alike.
 */
export async function alternate(
  { systems, scratch, rounds }: Plan,
  round: (rig: Rig) => Promise<Sample>,
  atEnd: (rig: Rig) => Sample = () => ({}),
): Promise<Map<string, Figures>> {
  const seats: { rig: Rig; figures: Figures }[] = [];
  for (const system of systems) seats.push({ rig: await Rig.start(system, scratch), figures: {} });
  for (const { rig } of seats) await round(rig);
  for (let count = 0; count < rounds; count++) {
    for (const { rig, figures } of count % 2 === 0 ? seats : seats.toReversed())
      record(figures, await round(rig));
  }
  for (const { rig, figures } of seats) {
    record(figures, atEnd(rig));
    await rig.stop();
  }
  return new Map(seats.map(({ rig, figures }) => [rig.system.name, figures]));
}

export function record(figures: Figures, sample: Sample): void {
  for (const [label, value] of Object.entries(sample)) (figures[label] ??= []).push(value);
}
