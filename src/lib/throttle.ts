/** Lets something happen, such as a warning, at most once in an interval for each subject. */
export class Throttle {
  readonly #intervalMs: number;
  readonly #lastAtMs = new Map<string, number>();

  constructor(intervalMs = 60_000) {
    this.#intervalMs = intervalMs;
  }

  /** Subjects are never forgotten, so there must be few. */
  allows(nowMs: number, subject = ''): boolean {
    if (nowMs - (this.#lastAtMs.get(subject) ?? -Infinity) < this.#intervalMs) return false;
    this.#lastAtMs.set(subject, nowMs);
    return true;
  }
}
