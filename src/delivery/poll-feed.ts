import type { LeaseHolder } from '../actors/topics/partition/cursor/types.js';
import { Condition, Serial } from '../lib/async.js';
import { shareOf, sum } from '../lib/collections.js';
import { callAll } from '../lib/listeners.js';
import type { Subscription } from '../model/subscription.js';
import type { DeliveryBatch } from './batch.js';
import { KeepAlive } from './keep-alive.js';
import { PollBatch } from './poll-batch.js';
import { type FeedDependencies, Puller } from './puller.js';
import { DELIVERING_SOURCES_MAX, type Source } from './source.js';

/** Payloads after which a response takes no more. */
const RESPONSE_BYTES = 4 * 1024 * 1024;
/** How long even a poll that does not wait gives its sources to report for the first time. */
const FIRST_STATUS_MS = 1000;

interface PollClient {
  /** Unique to this feed. */
  readonly id: string;
  readonly clientId: string;
  subscriptions(): readonly Subscription[];
  /** Listens for changes of its subscriptions. Returns the function that stops that. */
  onChange(listener: () => void): () => void;
  /** Asked again when the rules or the topic change. */
  readonly mayRead: (topic: string) => boolean;
  limit(subscriptions: readonly Subscription[]): number;
}

/**
 * Serves the polls of one client on one node. Between polls it keeps watching the sources, so a
 * poll pulls only where there is something to get, and nothing is leased that nobody waits for.
 */
export class PollFeed {
  readonly #deps: FeedDependencies;
  readonly #client: PollClient;
  readonly #puller: Puller;
  readonly #keepAlive: KeepAlive;
  readonly #changed: Condition;
  readonly #oneAtATime = new Serial();
  /** They answered too late for a response. Each gets one to itself, so that it is not starved. */
  readonly #lateSources = new WeakSet<Source>();
  readonly #stopFollowing: () => void;
  #subscriptions: readonly Subscription[] = [];
  #responses = 0;
  /** Lets a poll tell whether a source changed while it was busy. */
  #changeCount = 0;

  constructor(deps: FeedDependencies, client: PollClient) {
    this.#deps = deps;
    this.#client = client;
    this.#changed = new Condition(deps.clock);
    this.#puller = new Puller(deps, client.id, () => this.#onChange());
    this.#keepAlive = new KeepAlive(deps);
    const follow = () => this.#follow();
    this.#stopFollowing = callAll(client.onChange(follow), deps.catalog.onRulesChange(follow));
    this.#follow();
  }

  get hasSources(): boolean {
    return this.#subscriptions.length > 0;
  }

  get open(): number {
    return sum(this.#puller.sources, ({ open }) => open);
  }

  /** Waits for the first events, and returns what there is. If aborted, it returns nothing. */
  poll(max: number, timeoutMs: number, signal: AbortSignal): Promise<DeliveryBatch[]> {
    const end = this.#keepAlive.begin();
    return this.#poll(max, timeoutMs, signal).finally(end);
  }

  close(): void {
    this.#stopFollowing();
    this.#keepAlive.stop();
    this.#puller.close();
  }

  async #poll(max: number, timeoutMs: number, signal: AbortSignal): Promise<DeliveryBatch[]> {
    const { clock } = this.#deps;
    const deadlineMs = clock.now() + timeoutMs;
    const firstStatusByMs = clock.now() + FIRST_STATUS_MS;
    const isNew = ({ isKnown, failures }: Source) => !isKnown && failures === 0;
    while (this.#puller.sources.some(isNew) && clock.now() < firstStatusByMs && !signal.aborted) {
      await this.#changed.wait(firstStatusByMs, signal);
    }
    for (;;) {
      const changeCount = this.#changeCount;
      const batches = await this.#oneAtATime.run(() => this.#fillResponse(max, signal));
      if (signal.aborted) {
        for (const batch of batches) this.#puller.release(batch);
        return [];
      }
      if (batches.length > 0 || clock.now() >= deadlineMs) return batches;
      if (changeCount === this.#changeCount) await this.#changed.wait(deadlineMs, signal);
    }
  }

  /** Fills one response, which is one holder. */
  async #fillResponse(max: number, signal: AbortSignal): Promise<DeliveryBatch[]> {
    const holder = this.#holder(++this.#responses);
    const response = new PollBatch(this.#deps.clock);
    const pull = (source: Source, count: number, lastAttempts: 'only' | 'never') => {
      const options = {
        holder,
        max: count,
        window: source.open + count,
        lastAttempts,
        leaseMs: 0,
        waitMs: 0,
      };
      this.#lateSources.delete(source);
      return this.#puller.pull(source, options, (batch) => {
        if (response.add(batch)) return;
        this.#lateSources.add(source);
        this.#puller.release(batch);
      });
    };

    while (!signal.aborted && response.isOpen && response.bytes < RESPONSE_BYTES) {
      const sources = this.#puller.sources.filter(({ pending }) => !pending?.window);
      const free = this.#client.limit(this.#subscriptions) - this.open;
      const taken = response.count;
      const room = Math.min(free, max - taken);
      if (room <= 0) break;

      const single = taken === 0 && sources.find((source) => this.#goesAlone(source));
      if (single) {
        await (single.lastAttemptReady ? pull(single, 1, 'only') : pull(single, room, 'never'));
        if (response.count > 0) break;
        continue;
      }
      const ready = sources
        .filter((source) => source.ready)
        .slice(0, Math.min(room, DELIVERING_SOURCES_MAX));
      if (ready.length === 0) break;
      await response.waitFor(
        ready.map((source, index) => pull(source, shareOf(room, ready.length, index), 'never')),
      );
    }
    return response.close();
  }

  #goesAlone(source: Source): boolean {
    return source.lastAttemptReady || (source.ready && this.#lateSources.has(source));
  }

  #follow(): void {
    this.#subscriptions = this.#client.subscriptions();
    this.#puller.follow(this.#subscriptions, this.#client.mayRead);
    this.#keepAlive.follow(this.#subscriptions);
    this.#onChange();
  }

  #onChange(): void {
    for (const source of this.#puller.sources) {
      // No response is number 0, so what a watch reports is there for any new response.
      if (!source.pending && !source.isBackingOff)
        void this.#puller.watch(source, { holder: this.#holder(0), lastAttempts: 'never' });
    }
    this.#changeCount += 1;
    this.#changed.notify();
  }

  #holder(response: number): LeaseHolder {
    const { id, clientId } = this.#client;
    const { processId } = this.#deps;
    return {
      id: `${id}/${response}`,
      puller: id,
      account: `poll/${clientId}`,
      processId,
      isConnection: false,
    };
  }
}
