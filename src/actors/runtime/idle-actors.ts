import { Throttle } from '../../lib/throttle.js';
import type { ActorDependencies } from './actor.js';

/** A part of the limit that goes at once, since finding the first of a Set that churns is slow. */
const EVICTED_SHARE = 1 / 64;
const LOG_INTERVAL_MS = 600_000;

interface Evictable {
  evict(): void;
}

/** The idle actors in one worker's memory. Past the limit, those that have been idle longest leave. */
export class IdleActors {
  readonly #max: number;
  readonly #deps: Pick<ActorDependencies, 'clock' | 'logger' | 'meter'>;
  readonly #cells = new Set<Evictable>();
  readonly #logging = new Throttle(LOG_INTERVAL_MS);

  constructor(max: number, deps: Pick<ActorDependencies, 'clock' | 'logger' | 'meter'>) {
    this.#max = max;
    this.#deps = deps;
  }

  add(cell: Evictable): void {
    const cells = this.#cells;
    if (cells.add(cell).size <= this.#max) return;
    const count = cells.size - Math.ceil(this.#max * (1 - EVICTED_SHARE));
    let left = count;
    for (const oldest of cells) {
      if (left-- === 0) break;
      cells.delete(oldest);
      oldest.evict();
    }
    this.#report(count);
  }

  delete(cell: Evictable): void {
    this.#cells.delete(cell);
  }

  #report(count: number): void {
    const { clock, logger, meter } = this.#deps;
    meter.count('evicted_actors', {}, count);
    if (!this.#logging.allows(clock.now())) return;
    logger.info(
      { limit: 'runtime.idleActors' },
      'idle actors leave memory early, since there are more than the limit',
    );
  }
}
