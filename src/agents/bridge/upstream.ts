import { hash } from 'node:crypto';
import { Condition, unlessAborted } from '../../lib/async.js';
import { backoffMs, type Clock, sleep } from '../../lib/clock.js';
import { messageOf } from '../../lib/errors.js';
import { redactUrlsIn } from '../../lib/redact-url.js';
import type { EgressClient } from '../../security/egress.js';
import type { CalledAgent } from '../registry.js';
import type { ServerEndpoint, A2aClient } from './a2a-client.js';

const UP_PROBE_MS = 20_000;
const DOWN_PROBE_MS = 100;
const DOWN_PROBE_MS_MAX = 10_000;
const REASON_LENGTH_MAX = 300;

interface UpstreamListener {
  /** After each probe of a server that is up. It must not reject. */
  onSeen(client: A2aClient): Promise<void>;
  onChange(): void;
}

/** Whether an agent's A2A server can be reached from this node, and its client while it can. */
export class Upstream {
  /** Identifies the agent and the server. It leaves out the URL's query, where a credential may change. */
  readonly id: string;
  readonly #endpoint: ServerEndpoint;
  readonly #clock: Clock;
  readonly #stop: AbortSignal;
  readonly #listener: UpstreamListener;
  readonly #changed: Condition;
  #client: A2aClient | undefined;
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
  }

  /** Undefined while the server is down, and before the first probe. */
  get client(): A2aClient | undefined {
    return this.#client;
  }

  get outage(): string | null {
    return this.#outage;
  }

  async whenUp(signal: AbortSignal): Promise<A2aClient> {
    for (;;) {
      signal.throwIfAborted();
      if (this.#client) return this.#client;
      await this.#changed.wait(this.#clock.now() + UP_PROBE_MS, signal);
    }
  }

  /** Waits for the time, the signal or the stop. */
  async pause(delayMs: number, signal: AbortSignal): Promise<void> {
    await unlessAborted(sleep(this.#clock, delayMs, signal), this.#stop);
  }

  noteOutage(reason: string): void {
    this.#become(undefined, redactUrlsIn(reason).slice(0, REASON_LENGTH_MAX));
  }

  /** Reads the card now and then, until the stop. */
  async watch(): Promise<void> {
    const stop = this.#stop;
    const isStopped = () => stop.aborted;
    for (let failures = 0; !isStopped();) {
      try {
        const { A2aClient } = await import('./a2a-client.js');
        const client = await A2aClient.discover(this.#endpoint, stop);
        if (!this.#client) await client.checkReachable(stop);
        this.#become(client, null);
        await this.#listener.onSeen(client);
      } catch (error) {
        if (!isStopped()) this.noteOutage(messageOf(error));
      }
      if (this.#client) await this.#changed.wait(this.#clock.now() + UP_PROBE_MS, stop);
      // A server that shows its card but refuses calls has not recovered, so only staying up counts.
      failures = this.#client ? 0 : failures + 1;
      if (failures > 0)
        await sleep(this.#clock, backoffMs(failures, DOWN_PROBE_MS, DOWN_PROBE_MS_MAX), stop);
    }
  }

  #become(client: A2aClient | undefined, outage: string | null): void {
    const hasChanged = !client !== !this.#client || !outage !== !this.#outage;
    this.#client = client;
    this.#outage = outage;
    if (!hasChanged) return;
    this.#changed.notify();
    this.#listener.onChange();
  }
}
