import { entryOf } from '../../../../lib/collections.js';
import { AhoCorasick } from './aho-corasick.js';
import { type Characters, type LikePattern, matchEnds } from './pattern.js';
import type { OnFound, Search } from './search.js';
import { ShiftAnd } from './shift-and.js';

/** How far one pattern has come in the current text. */
interface Progress {
  readonly pattern: LikePattern;
  /** `distance` is the least number of code points from the end of the step before to its own. */
  readonly steps: readonly { readonly segment: number; readonly distance: number }[];
  step: number;
  /** The code points that must have been read when the awaited segment ends. */
  readMin: number;
  /** The offset by which the last segment must end. */
  offsetMax: number;
  isMatched: boolean;
  /** The next that waits for the same segment. */
  next: Progress | undefined;
}

/**
 * Matches patterns that have segments, all in one pass over a text. Each pattern takes the first
 * occurrence of each of its segments in turn, which leaves the most room for the rest.
 */
export class PatternSet {
  readonly #progress: Progress[];
  readonly #search: Search;
  /** By segment, the first of a list. */
  readonly #waiting: (Progress | undefined)[];

  constructor(patterns: readonly LikePattern[]) {
    const places = new Map<string, number>();
    const segments: Characters[] = [];
    this.#progress = patterns.map((pattern) => ({
      pattern,
      steps: pattern.segments.map(({ characters, gap }) => ({
        segment: entryOf(places, characters.join(), () => segments.push(characters) - 1),
        distance: gap + characters.length,
      })),
      step: 0,
      readMin: 0,
      offsetMax: 0,
      isMatched: false,
      next: undefined,
    }));
    const hasWildcards = patterns.some(({ hasInnerWildcard }) => hasInnerWildcard);
    this.#search = hasWildcards ? new ShiftAnd(segments) : new AhoCorasick(segments);
    this.#waiting = segments.map(() => undefined);
  }

  /** Whether each pattern matches. */
  match(text: string): boolean[] {
    for (let segment = 0; segment < this.#waiting.length; segment++)
      this.#waiting[segment] = undefined;
    for (const progress of this.#progress) {
      progress.isMatched = false;
      progress.offsetMax = matchEnds(progress.pattern, text);
      if (progress.offsetMax >= 0) this.#startStep(progress, 0, progress.pattern.head.length);
    }
    this.#search.scan(text, this.#onFound);
    return this.#progress.map(({ isMatched }) => isMatched);
  }

  readonly #onFound: OnFound = (segment, read, offset) => {
    let progress = this.#waiting[segment];
    this.#waiting[segment] = undefined;
    while (progress) {
      const { next, readMin, step, steps } = progress;
      // Too early an occurrence overlaps what the pattern has already used.
      if (read < readMin) this.#wait(progress, segment);
      else if (step + 1 < steps.length) this.#startStep(progress, step + 1, read);
      else progress.isMatched = offset <= progress.offsetMax;
      progress = next;
    }
  };

  #startStep(progress: Progress, index: number, readBefore: number): void {
    const step = progress.steps[index];
    if (!step) return;
    progress.step = index;
    progress.readMin = readBefore + step.distance;
    this.#wait(progress, step.segment);
  }

  #wait(progress: Progress, segment: number): void {
    progress.next = this.#waiting[segment];
    this.#waiting[segment] = progress;
    this.#search.watch(segment);
  }
}
