import type { Cancel } from '../../../lib/clock.js';
import { defineFormat } from '../../../storage/ports/format.js';
import type { ActorContext } from '../../runtime/actor.js';

const idleFormat = defineFormat<number>("a subscription's idle time", 1);
const IDLE_KEY = 'idle';
/** An idle subscription costs a write for each step, and may outlive its time by one. */
const STEP_MS_MAX = 60_000;

/** The steps in which idle time is counted. A consumer must be heard from in each. */
export function idleStepMs(expireAfterIdleMs: number): number {
  return Math.min(STEP_MS_MAX, expireAfterIdleMs / 4);
}

/**
 * How long a subscription has had no consumer. It adds up the steps through which its actor ran,
 * and never reads the clock, so time in which the mesh was down or could not write does not count.
 */
export class IdleTimer {
  readonly #context: ActorContext;
  #storedMs: number;
  #idleMs: number;
  #wasTouched = false;
  #step: { readonly lengthMs: number; readonly cancel: Cancel } | undefined;

  constructor(context: ActorContext) {
    this.#context = context;
    this.#idleMs = this.#storedMs = context.state.get(IDLE_KEY, idleFormat) ?? 0;
  }

  touch(): void {
    this.#idleMs = 0;
    this.#wasTouched = true;
  }

  /** Call it at the end of each turn. Returns whether the subscription has expired. */
  endTurn(expireAfterIdleMs: number | null): boolean {
    const { state } = this.#context;
    if (expireAfterIdleMs === null) this.#idleMs = 0;
    const isOver = this.#idleMs >= (expireAfterIdleMs ?? Infinity);
    // Only once that is stored: the write fails for a deposed owner, which hears no consumers.
    if (isOver && this.#idleMs === this.#storedMs) return true;
    if (isOver) this.#context.poke();

    if (this.#idleMs === 0) state.delete(IDLE_KEY);
    else if (this.#idleMs !== this.#storedMs) state.set(IDLE_KEY, idleFormat, this.#idleMs);
    this.#storedMs = this.#idleMs;
    if (expireAfterIdleMs === null) this.stop();
    else this.#beginStep(idleStepMs(expireAfterIdleMs));
    return false;
  }

  stop(): void {
    this.#step?.cancel();
    this.#step = undefined;
  }

  #beginStep(lengthMs: number): void {
    if (this.#step?.lengthMs === lengthMs) return;
    this.stop();
    const cancel = this.#context.clock.after(lengthMs, () => {
      if (!this.#wasTouched) this.#idleMs += lengthMs;
      this.#wasTouched = false;
      this.#step = undefined;
      this.#context.poke();
    });
    this.#step = { lengthMs, cancel };
  }
}
