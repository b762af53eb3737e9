import { entryOf } from '../../../../lib/collections.js';
import { Heap, type HeapEntry, moveTo } from '../../../../lib/heap.js';
import type { LimitName } from '../../../../model/subscription.js';
import type { Flow } from './fair-queue.js';

/** A value that a limit has refused, and the flows that are suspended for it. */
interface Wait {
  readonly limit: LimitName;
  readonly value: string;
  readonly flows: Set<Flow>;
  entry: HeapEntry<Wait> | undefined;
}

/** The flows that are suspended until a limit with `by` may have room for their value. */
export class FlowWaits {
  readonly #byValue = {
    rateLimit: new Map<string, Wait>(),
    concurrencyLimit: new Map<string, Wait>(),
  };
  readonly #byFlow = new Map<Flow, Wait>();
  readonly #byEnd = new Heap<Wait>();

  get nextEndMs(): number {
    return this.#byEnd.firstPriority;
  }

  /** When a flow's wait for the rate limit ends, if it has one. */
  rateEndMsOf(flow: Flow): number | undefined {
    const wait = this.#byFlow.get(flow);
    return wait?.limit === 'rateLimit' ? wait.entry?.priority : undefined;
  }

  /** Other flows with its value are suspended when their turn comes. */
  begin(flow: Flow, limit: LimitName, untilMs: number): void {
    if (this.#byFlow.has(flow)) return;
    const value = flow.values[limit];
    const create = () => ({ limit, value, flows: new Set<Flow>(), entry: undefined });
    const wait = entryOf(this.#byValue[limit], value, create);
    wait.entry = moveTo(wait.entry, this.#byEnd, wait, untilMs);
    this.#suspend(flow, wait);
  }

  /** Suspends the flow if one of its values has been refused, and says whether it did. */
  join(flow: Flow): boolean {
    const { rateLimit, concurrencyLimit } = this.#byValue;
    const { values } = flow;
    const wait = concurrencyLimit.get(values.concurrencyLimit) ?? rateLimit.get(values.rateLimit);
    if (wait) this.#suspend(flow, wait);
    return wait !== undefined;
  }

  end(limit: LimitName, value: string): void {
    const wait = this.#byValue[limit].get(value);
    for (const flow of wait?.flows ?? []) {
      this.forget(flow);
      flow.owner.resume(flow);
    }
  }

  endDue(nowMs: number): void {
    for (let wait; this.nextEndMs <= nowMs && (wait = this.#byEnd.first);)
      this.end(wait.limit, wait.value);
  }

  /** A wait lasts only while it has flows, which bounds their number. */
  forget(flow: Flow): void {
    const wait = this.#byFlow.get(flow);
    if (!wait) return;
    this.#byFlow.delete(flow);
    wait.flows.delete(flow);
    if (wait.flows.size > 0) return;
    wait.entry?.remove();
    this.#byValue[wait.limit].delete(wait.value);
  }

  #suspend(flow: Flow, wait: Wait): void {
    flow.owner.suspend(flow);
    flow.heldBy = wait.limit;
    wait.flows.add(flow);
    this.#byFlow.set(flow, wait);
  }
}
