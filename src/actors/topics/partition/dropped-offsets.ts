import { defineFormat } from '../../../storage/ports/format.js';
import type { ActorState } from '../../runtime/actor-state.js';
import type { CursorCounts, CursorSnapshot, DroppedRange } from './cursor/types.js';

export const DROPPED_KEYS = 'given-up/';
/** Keeps the stored value to some kilobytes. Past it, the earliest events become unknown. */
const RANGES_MAX = 1000;

/** A cause is stored as its index in this list. */
const CAUSES = ['deadLettered', 'expired', 'lostToRetention', 'unreadable'] as const;

type RangeRow = [first: number, end: number, cause: number];

interface StoredRanges {
  readonly generation: number;
  readonly unknownBefore: number;
  /** In the order of their offsets. */
  readonly rows: readonly Readonly<RangeRow>[];
}

const format = defineFormat<StoredRanges>('the events that a cursor dropped', 1);

/**
 * The offsets that a cursor settled without an ack. A cursor forgets what is settled, so only
 * this lets a search tell an acked event from one that was not.
 */
export class DroppedOffsets {
  readonly #state: ActorState;
  readonly #key: string;

  constructor(
    state: ActorState,
    subscription: string,
    generation: number,
    cursor: Pick<CursorSnapshot, 'position' | 'counts'>,
  ) {
    this.#state = state;
    this.#key = DROPPED_KEYS + subscription;
    // A cursor that version 0.1 stored has only counts.
    if (CAUSES.some((cause) => cursor.counts[cause] > 0) && !state.get(this.#key, format))
      state.set(this.#key, format, { generation, unknownBefore: cursor.position, rows: [] });
  }

  /** What lies before `firstOffset` has left the log, and is forgotten. */
  add(generation: number, ranges: readonly DroppedRange[], firstOffset: number): void {
    if (ranges.length === 0) return;
    const stored = this.#load(generation);
    let { unknownBefore } = stored;
    const added: RangeRow[] = [];
    for (const { first, end, cause } of ranges) {
      if (cause === 'unknown') unknownBefore = Math.max(unknownBefore, end);
      else added.push([first, end, CAUSES.indexOf(cause)]);
    }
    const rows: RangeRow[] = [];
    for (const [first, end, cause] of [...stored.rows, ...added].sort((a, b) => a[0] - b[0])) {
      const last = rows.at(-1);
      if (last?.[1] === first && last[2] === cause) last[1] = end;
      else if (end > firstOffset) rows.push([first, end, cause]);
    }
    const dropped = rows.splice(0, Math.max(0, rows.length - RANGES_MAX));
    unknownBefore = Math.max(unknownBefore, dropped.at(-1)?.[1] ?? 0);
    this.#state.set(this.#key, format, { generation, unknownBefore, rows });
  }

  /** For a settled offset. Undefined if the cursor did not drop it. */
  causeAt(generation: number, offset: number): keyof CursorCounts | 'unknown' | undefined {
    const { unknownBefore, rows } = this.#load(generation);
    const row = rows.find(([first, end]) => first <= offset && offset < end);
    if (row) return CAUSES[row[2]];
    return offset < unknownBefore ? 'unknown' : undefined;
  }

  #load(generation: number): StoredRanges {
    const stored = this.#state.get(this.#key, format);
    return stored?.generation === generation ? stored : { generation, unknownBefore: 0, rows: [] };
  }
}
