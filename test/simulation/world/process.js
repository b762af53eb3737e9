/** What the clocks show when a simulation begins. */
export const START_MS = Date.UTC(2030, 0, 1);

/** A process or one of its threads: a `Clock`, and the receiver of events. */
export class Process {
  #world;
  #parent;
  #skewMs;
  #isKilled = false;
  #pauses = 0;
  #deferred = [];

  constructor(world, { parent, skewMs = 0 } = {}) {
    this.#world = world;
    this.#parent = parent;
    this.#skewMs = skewMs;
  }

  now() {
    return Math.floor(START_MS + this.#world.nowMs + this.#skewMs);
  }

  wallMs() {
    return this.now() + this.#world.wallShiftMs;
  }

  uptimeMs() {
    return this.#world.nowMs + this.#skewMs;
  }

  /** Like Node's timers, it takes at least a millisecond and is a little late. */
  after(delayMs, run) {
    if (delayMs === Infinity) return () => undefined;
    const atMs = this.#world.nowMs + Math.max(1, delayMs) + this.random() / 2;
    const event = this.#add(atMs, run, true);
    return () => void (event.run = undefined);
  }

  random() {
    return this.#world.random.next();
  }

  randomId() {
    return this.#world.random.id();
  }

  /** Something arrives from outside, at a time of the world's. */
  receiveAt(atMs, run) {
    this.#add(atMs, run, false);
  }

  /** Dies and pauses with this process. */
  thread() {
    return new Process(this.#world, { parent: this, skewMs: this.#skewMs });
  }

  kill() {
    this.#isKilled = true;
  }

  /** Returns the function that lets it go on. */
  pause() {
    this.#pauses += 1;
    return () => {
      if (--this.#pauses > 0) return;
      // An event loop may well see its overdue timers before what has arrived meanwhile.
      const headStartMs = this.#world.random.pick([0, this.#world.nowMs]);
      for (const event of this.#deferred.splice(0)) {
        if (event.isTimer) event.atMs -= headStartMs;
        this.#world.scheduler.add(event);
      }
    };
  }

  /** For the scheduler: whether an event that is due may run. If not, it is dropped or deferred. */
  admits(event) {
    if (this.#isKilled || !event.run) return false;
    if (this.#pauses === 0) return this.#parent?.admits(event) ?? true;
    this.#deferred.push(event);
    return false;
  }

  #add(atMs, run, isTimer) {
    const event = { atMs, run, isTimer, process: this, serial: undefined };
    this.#world.scheduler.add(event);
    return event;
  }
}
