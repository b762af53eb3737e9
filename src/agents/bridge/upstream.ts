import { hash } from 'node:crypto';
import { Condition } from '../../lib/async.js';
import { backoffMs, type Clock } from '../../lib/clock.js';
import { messageOf } from '../../lib/errors.js';
import { withShownUrls } from '../../lib/shown-url.js';
import type { EgressClient } from '../../security/egress.js';
import type { CalledAgent } from '../registry.js';
import type { Endpoint, Remote } from './a2a-client.js';

const UP_PROBE_MS = 20_000;
const DOWN_PROBE_MS = 100;
const DOWN_PROBE_MS_MAX = 10_000;
const REASON_LENGTH_MAX = 300;

export interface UpstreamListener {
  /** After each look at a server that is up. It must not reject. */
  onSeen(remote: Remote): Promise<void>;
  onChange(): void;
}

/** Whether an agent's A2A server can be reached from this node, and the way to it while it can. */
export class Upstream {
  /** Stands for the agent and the server, whatever credential the URL's query holds. */
  readonly id: string;
  readonly #endpoint: Endpoint;
  readonly #clock: Clock;
  readonly #stop: AbortSignal;
  readonly #listener: UpstreamListener;
  readonly #changed: Condition;
  #remote: Remote | undefined;
  #outage: string | null = null;

  constructor(
    { tenant, name, url, options }: CalledAgent,
    { clock, egress, stop }: { clock: Clock; egress: EgressClient; stop: AbortSignal },
    listener: UpstreamListener,
  ) {
    this.id = hash('sha256', JSON.stringify([tenant, name, url.split('?', 1)[0]]), 'base64url');
    this.#endpoint = { egress, url, headers: options.headers };
    this.#clock = clock;
    this.#stop = stop;
    this.#listener = listener;
    this.#changed = new Condition(clock);
    stop.addEventListener('abort', () => this.#changed.notify());
  }

  /** Undefined while the server is down, and before the first look. */
  get remote(): Remote | undefined {
    return this.#remote;
  }

  get outage(): string | null {
    return this.#outage;
  }

  async whenUp(signal: AbortSignal): Promise<Remote> {
    for (;;) {
      signal.throwIfAborted();
      if (this.#remote) return this.#remote;
      await this.#changed.wait(this.#clock.now() + UP_PROBE_MS, signal);
    }
  }

  /** Waits for the time, the signal or the stop. */
  async pause(delayMs: number, signal?: AbortSignal): Promise<void> {
    const untilMs = this.#clock.now() + delayMs;
    while (this.#clock.now() < untilMs && !this.#stop.aborted && !signal?.aborted)
      await this.#changed.wait(untilMs, signal);
  }

  noteOutage(reason: string): void {
    this.#become(undefined, withShownUrls(reason).slice(0, REASON_LENGTH_MAX));
  }

  /** Reads the card now and then, until the stop. */
  async watch(): Promise<void> {
    const stop = this.#stop;
    const isStopped = () => stop.aborted;
    for (let failures = 0; !isStopped();) {
      try {
        const { Remote } = await import('./a2a-client.js');
        const remote = await Remote.discover(this.#endpoint, stop);
        if (!this.#remote) await remote.checkReachable(stop);
        this.#become(remote, null);
        await this.#listener.onSeen(remote);
      } catch (error) {
        if (!isStopped()) this.noteOutage(messageOf(error));
      }
      if (this.#remote) await this.#changed.wait(this.#clock.now() + UP_PROBE_MS, stop);
      // A server that shows its card but refuses calls has not recovered, so only staying up counts.
      failures = this.#remote ? 0 : failures + 1;
      if (failures > 0) await this.pause(backoffMs(failures, DOWN_PROBE_MS, DOWN_PROBE_MS_MAX));
    }
  }

  #become(remote: Remote | undefined, outage: string | null): void {
    const hasChanged = !remote !== !this.#remote || !outage !== !this.#outage;
    this.#remote = remote;
    this.#outage = outage;
    if (!hasChanged) return;
    this.#changed.notify();
    this.#listener.onChange();
  }
}
