import { entryOf } from '../lib/collections.js';
import type { MeshError } from '../model/errors.js';
import type { QueuedEvent } from './receipts.js';
import type { Validators } from './validators.js';

export interface Unchecked {
  readonly topic: string;
  readonly event: QueuedEvent;
  readonly startedAtMs: number;
}

interface Entry extends Unchecked {
  isJudged: boolean;
  refusal: MeshError | undefined;
}

/**
 * Events on their way to the outbox, while an async validator looks at them. They are judged side by
 * side, but each leaves only after those of its topic that came before it.
 */
export class ValidationQueue {
  readonly #validators: Validators;
  readonly #onJudged: (unchecked: Unchecked, refusal: MeshError | undefined) => void;
  readonly #byTopic = new Map<string, Set<Entry>>();
  #bytes = 0;

  constructor(
    validators: Validators,
    onJudged: (unchecked: Unchecked, refusal: MeshError | undefined) => void,
  ) {
    this.#validators = validators;
    this.#onJudged = onJudged;
  }

  get bytes(): number {
    return this.#bytes;
  }

  /** The event of each topic that has waited longest. */
  get heads(): Unchecked[] {
    return Array.from(this.#byTopic.values()).flatMap((queue) => queue.values().next().value ?? []);
  }

  /** `onJudged` may be called before this returns. */
  add(unchecked: Unchecked): void {
    const { topic, event } = unchecked;
    const refusal = this.#validators.refusalOf(topic, event.text);
    if (!(refusal instanceof Promise) && !this.#byTopic.has(topic))
      return this.#onJudged(unchecked, refusal);
    const entry: Entry = { ...unchecked, isJudged: false, refusal: undefined };
    entryOf(this.#byTopic, topic, () => new Set()).add(entry);
    this.#bytes += event.text.length;
    void Promise.resolve(refusal).then((judged) => {
      entry.isJudged = true;
      entry.refusal = judged;
      this.#release(topic);
    });
  }

  /** Takes out the events of one topic, or else all. */
  clear(topic?: string): QueuedEvent[] {
    const topics = topic === undefined ? [...this.#byTopic.keys()] : [topic];
    const events = topics.flatMap((each) =>
      Array.from(this.#byTopic.get(each) ?? [], ({ event }) => event),
    );
    for (const each of topics) this.#byTopic.delete(each);
    for (const { text } of events) this.#bytes -= text.length;
    return events;
  }

  #release(topic: string): void {
    const queue = this.#byTopic.get(topic);
    for (const entry of queue ?? []) {
      if (!entry.isJudged) return;
      if (queue?.delete(entry) && queue.size === 0) this.#byTopic.delete(topic);
      this.#bytes -= entry.event.text.length;
      this.#onJudged(entry, entry.refusal);
    }
  }
}
