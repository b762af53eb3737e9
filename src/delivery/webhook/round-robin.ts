import type { Webhook } from '../../model/subscription.js';

/** URLs that share one webhook. Past it the one that subscribed longest ago is forgotten. */
const URLS_MAX = 32;
/** How long a URL that was down comes last, so that it does not hold up one event after another. */
const REST_MS = 30_000;

export const urlsOf = ({ url, peers = [] }: Webhook) => [url, ...peers];

function withUrls(webhook: Webhook, [url, ...peers]: readonly string[]): Webhook | null {
  return url === undefined ? null : { ...webhook, url, peers };
}

/** In EventMesh each member of a group brings a URL of its own, and they share the events. */
export function joined(current: Webhook | null, given: Webhook): Webhook | null {
  if (given.format !== 'eventmesh-form' || current?.format !== given.format) return given;
  return withUrls(given, [...new Set([given.url, ...urlsOf(current)])].slice(0, URLS_MAX));
}

/** Null once no URL is left. */
export function without(current: Webhook, url: string): Webhook | null {
  const others = urlsOf(current).filter((other) => other !== url);
  return withUrls(current, others);
}

/** Lets a webhook's URLs take turns. */
export class RoundRobin {
  readonly #restingUntilMs = new Map<string, number>();
  #turn = 0;

  /** The URLs in the order in which to try them for one event. */
  next(webhook: Webhook, nowMs: number): string[] {
    for (const [url, untilMs] of this.#restingUntilMs)
      if (untilMs <= nowMs) this.#restingUntilMs.delete(url);
    const urls = urlsOf(webhook);
    const awake = urls.filter((url) => !this.#restingUntilMs.has(url));
    const resting = [...this.#restingUntilMs.keys()].filter((url) => urls.includes(url));
    const first = this.#turn++ % Math.max(1, awake.length);
    return [...awake.slice(first), ...awake.slice(0, first), ...resting];
  }

  note(url: string, isDown: boolean, nowMs: number): void {
    this.#restingUntilMs.delete(url);
    if (isDown) this.#restingUntilMs.set(url, nowMs + REST_MS);
  }
}
