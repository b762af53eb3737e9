import type { Source } from './source.js';

/**
 * Where this node's waiting polls have their pulls parked. One pull at a cursor is enough for an
 * event to be leased in the write that stores it, and each further pull of a poll must be recalled
 * before that poll is answered. So a poll parks where no other has, and a crowd spreads out.
 */
export class ParkedPolls {
  readonly #isLocal: (address: string) => boolean;
  /** By the name of the source, which is the same for all its consumers. */
  readonly #counts = new Map<string, number>();

  constructor(isLocal: (address: string) => boolean) {
    this.#isLocal = isLocal;
  }

  /** Those of the sources at which a poll should park. Among equals it prefers the last. */
  choose(sources: readonly Source[], isParkedAlready: boolean): Source[] {
    // A poll's lease outlives its node. If that died, another node's partition would go on leasing
    // to its pulls until it noticed, and those events would wait for their leases to run out.
    const local = sources.filter(({ address }) => this.#isLocal(address)).reverse();
    const counts = local.map(({ name }) => this.#counts.get(name) ?? 0);
    const fewest = Math.min(...counts);
    const best = local.filter((_, index) => counts[index] === fewest);
    return fewest === 0 ? best : best.slice(0, isParkedAlready ? 0 : 1);
  }

  count({ name }: Source, change: 1 | -1): void {
    const count = (this.#counts.get(name) ?? 0) + change;
    if (count === 0) this.#counts.delete(name);
    else this.#counts.set(name, count);
  }
}
