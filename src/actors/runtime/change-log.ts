import { Condition } from '../../lib/async.js';
import type { Clock } from '../../lib/clock.js';

/** Actors that one log remembers. A reader that is further behind must ask each of its actors. */
const ACTORS_MAX = 1024;

export interface ChangePosition {
  readonly epoch: number;
  readonly sequence: number;
}

export interface ChangeQuery {
  /** From the last answer, or null at first. */
  readonly since: ChangePosition | null;
  /** How long to wait if there is no change yet. */
  readonly waitMs: number;
}

export interface Changes {
  readonly position: ChangePosition;
  /** Each with its latest version. Null if the log cannot tell, so that any actor may have changed. */
  readonly actors: readonly (readonly [actor: string, version: number])[] | null;
}

/** Messages to a shard itself, about its actors of the kinds that are watched. They start no actor. */
export interface ShardProtocol {
  /** The actors that have announced a version. */
  announcements(query: ChangeQuery): Changes;
  /** The actors that have had a turn, other than one that only read. */
  turns(query: ChangeQuery): Changes;
}

/** Which of a shard's actors have changed lately. It is in memory, and lasts for one epoch. */
export class ChangeLog {
  readonly #clock: Clock;
  readonly #epoch: number;
  /** The oldest first. */
  readonly #entries = new Map<string, { sequence: number; version: number }>();
  /** Undefined until the first query, before which nothing need be kept. */
  #added: Condition | undefined;
  #sequence = 0;
  #forgottenThrough = 0;
  #isClosed = false;

  constructor(clock: Clock, epoch: number) {
    this.#clock = clock;
    this.#epoch = epoch;
  }

  add(actor: string, version = 0): void {
    if (!this.#added) return;
    const entries = this.#entries;
    entries.delete(actor);
    entries.set(actor, { sequence: ++this.#sequence, version });
    this.#added.notify();
    if (entries.size <= ACTORS_MAX) return;
    for (const [oldest, { sequence }] of entries) {
      entries.delete(oldest);
      this.#forgottenThrough = sequence;
      break;
    }
  }

  /** Resolves to undefined once it is closed. */
  async read({ since, waitMs }: ChangeQuery): Promise<Changes | undefined> {
    this.#added ??= new Condition(this.#clock);
    const after = since?.epoch === this.#epoch ? since.sequence : -1;
    if (after === this.#sequence && waitMs > 0 && !this.#isClosed)
      await this.#added.wait(this.#clock.now() + waitMs);
    if (this.#isClosed) return undefined;
    const position = { epoch: this.#epoch, sequence: this.#sequence };
    if (after < this.#forgottenThrough) return { position, actors: null };
    const actors: [string, number][] = [];
    this.#entries.forEach(({ sequence, version }, actor) => {
      if (sequence > after) actors.push([actor, version]);
    });
    return { position, actors };
  }

  close(): void {
    this.#isClosed = true;
    this.#added?.notify();
  }
}
