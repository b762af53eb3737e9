import type { ActorContext, Parked } from './actor.js';

interface Waiter {
  readonly untilMs: number;
  /** Answers if the answer is ready, or if the wait is over. Returns whether it did. */
  readonly tryAnswer: (isOver: boolean) => boolean;
}

/** An actor's parked messages, each of which waits for a change, up to its time-out. */
export class Waiters {
  readonly #context: ActorContext;
  #waiters: Waiter[] = [];

  constructor(context: ActorContext) {
    this.#context = context;
  }

  /** For a handler to return. The answer is made at the end of the turn that ends the wait. */
  park<T>(waitMs: number, isReady: () => boolean, answer: () => T): Parked<T> {
    const parked = this.#context.park<T>();
    const tryAnswer = (isOver: boolean) => {
      if (!isOver && !isReady()) return false;
      parked.answer(answer());
      return true;
    };
    this.#waiters.push({ untilMs: this.#context.clock.now() + waitMs, tryAnswer });
    return parked;
  }

  /** Call it at the end of each turn. Returns when the next wait is over. */
  serve(): number {
    const nowMs = this.#context.clock.now();
    this.#waiters = this.#waiters.filter(({ untilMs, tryAnswer }) => !tryAnswer(untilMs <= nowMs));
    return this.#waiters.reduce((ms, { untilMs }) => Math.min(ms, untilMs), Infinity);
  }
}
