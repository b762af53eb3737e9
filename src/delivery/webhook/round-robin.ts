/** How long a URL that was down comes last, so that it does not hold up one event after another. */
const COOLDOWN_MS = 30_000;

/** Lets a webhook's URLs take turns. */
export class RoundRobin {
  readonly #downUntilMs = new Map<string, number>();
  #turn = 0;

  /** The URLs in the order in which to try them for one event. */
  next(urls: readonly string[], nowMs: number): string[] {
    for (const [url, untilMs] of this.#downUntilMs)
      if (untilMs <= nowMs) this.#downUntilMs.delete(url);
    const up = urls.filter((url) => !this.#downUntilMs.has(url));
    const down = [...this.#downUntilMs.keys()].filter((url) => urls.includes(url));
    const first = this.#turn++ % Math.max(1, up.length);
    return [...up.slice(first), ...up.slice(0, first), ...down];
  }

  note(url: string, isDown: boolean, nowMs: number): void {
    this.#downUntilMs.delete(url);
    if (isDown) this.#downUntilMs.set(url, nowMs + COOLDOWN_MS);
  }
}
