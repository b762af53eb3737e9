import type { Overview } from './api.js';

const HISTORY_MS = 180_000;

export interface DataPoint {
  readonly atMs: number;
  /** Each a second. */
  readonly published: number;
  readonly acked: number;
  readonly backlog: number;
}

/** The last minutes of one tenant, worked out from one overview after another. */
export class OverviewHistory {
  points: DataPoint[] = [];
  latest: Overview | undefined;
  #atMs = 0;

  take(overview: Overview, atMs: number): void {
    const before = this.latest?.nodes;
    const seconds = (atMs - this.#atMs) / 1000;
    this.latest = overview;
    this.#atMs = atMs;
    if (!before) return;
    // A node counts from its own start, so only one that was there both times has a rate.
    const rateOf = (field: 'published' | 'acked') =>
      overview.nodes.reduce((total, node) => {
        const earlier = before.find(({ boot }) => boot === node.boot) ?? node;
        return total + (node[field] - earlier[field]) / seconds;
      }, 0);
    const backlog = overview.subscriptions?.reduce((total, each) => total + each.backlog, 0);
    const point = {
      atMs,
      published: rateOf('published'),
      acked: rateOf('acked'),
      backlog: backlog ?? this.points.at(-1)?.backlog ?? 0,
    };
    this.points = [...this.points.filter((old) => old.atMs >= atMs - HISTORY_MS), point];
  }
}
