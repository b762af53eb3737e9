import { systemClock as clock } from '../../lib/clock.js';
import {
  type ConnectorStatus,
  type Direction,
  ERROR_LENGTH_MAX,
} from '../../model/connectors/definition.js';
import type { Counts } from './protocol.js';

/** The rate is that of about this much time. */
const RATE_WINDOW_MS = 5000;

type ConnectorState = ConnectorStatus['state'];

/** What a supervisor knows of its connector, across the threads that it has had. */
export class StatusTracker {
  offset: string | undefined;
  /** The mesh has not renewed its lease, so it is paused. */
  isCutOff = false;
  readonly lags: Record<Direction, number | null> = { source: null, sink: null };
  readonly #states: Map<Direction, ConnectorState>;
  readonly #counts: Counts = { sourcePublished: 0, sinkProcessed: 0, refused: 0 };
  readonly #recent: { atMs: number; moved: number }[] = [{ atMs: clock.now(), moved: 0 }];
  #failures = 0;
  #lastError: { message: string; atMs: number } | undefined;

  constructor(directions: readonly Direction[]) {
    this.#states = new Map(directions.map((direction) => [direction, 'starting']));
  }

  /** The worse of the source's state and the sink's. */
  get state(): ConnectorState {
    const states = [...this.#states.values()];
    if (this.isCutOff || states.includes('retrying')) return 'retrying';
    return states.find((state) => state !== 'running') ?? 'running';
  }

  /** By default, for both directions. */
  enter(state: ConnectorState, direction?: Direction): void {
    for (const each of direction ? [direction] : this.#states.keys()) this.#states.set(each, state);
  }

  fail(message: string, direction?: Direction): void {
    this.#failures += 1;
    this.enter('retrying', direction);
    this.warn(message);
  }

  warn(message: string): void {
    this.#lastError = { message: message.slice(0, ERROR_LENGTH_MAX), atMs: clock.wallMs() };
  }

  add(since: Counts): void {
    const counts = this.#counts;
    counts.sourcePublished += since.sourcePublished;
    counts.sinkProcessed += since.sinkProcessed;
    counts.refused += since.refused;
    const atMs = clock.now();
    this.#recent.push({ atMs, moved: counts.sourcePublished + counts.sinkProcessed });
    while ((this.#recent[1]?.atMs ?? atMs) < atMs - RATE_WINDOW_MS) this.#recent.shift();
  }

  snapshot(): ConnectorStatus {
    const { source, sink } = this.lags;
    return {
      state: this.state,
      ...this.#counts,
      failures: this.#failures,
      rate: this.#rate(),
      lag: source === null && sink === null ? null : (source ?? 0) + (sink ?? 0),
      lastError: this.#lastError?.message ?? null,
      lastErrorAtMs: this.#lastError?.atMs ?? null,
    };
  }

  #rate(): number {
    const [first, last] = [this.#recent[0], this.#recent.at(-1)];
    const nowMs = clock.now();
    if (!first || !last || last.atMs < nowMs - RATE_WINDOW_MS) return 0;
    return Math.round((10_000 * (last.moved - first.moved)) / Math.max(1, nowMs - first.atMs)) / 10;
  }
}
