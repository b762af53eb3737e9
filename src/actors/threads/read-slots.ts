import type { Clock } from '../../lib/clock.js';

/** Each brings a megabyte or two, and a consumer may set off one in every partition of a topic. */
const READS_AT_ONCE = 16;
/** A read that takes longer gives up its slot, so that a slow back end holds up no other. */
const SLOT_MS = 250;

/** Bounds the reads of logs that a worker has under way, and so the bytes that arrive together. */
export class ReadSlots {
  readonly #clock: Clock;
  readonly #waiting = new Set<() => void>();
  #taken = 0;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  async run<T>(read: () => Promise<T>): Promise<T> {
    if (this.#taken < READS_AT_ONCE) this.#taken += 1;
    else await new Promise<void>((resolve) => this.#waiting.add(resolve));
    let isHeld = true;
    const release = () => {
      if (isHeld) this.#passOn();
      isHeld = false;
    };
    const cancel = this.#clock.after(SLOT_MS, release);
    try {
      return await read();
    } finally {
      cancel();
      release();
    }
  }

  #passOn(): void {
    const [next] = this.#waiting;
    if (!next) return void (this.#taken -= 1);
    this.#waiting.delete(next);
    next();
  }
}
