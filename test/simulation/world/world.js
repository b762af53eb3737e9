import { createHash } from 'node:crypto';
import { sleep } from '../../../dist/src/lib/clock.js';
import { Process } from './process.js';
import { Random } from './random.js';
import { Scheduler } from './scheduler.js';

/** What all parts of one simulation share: time, chance, the trace and the violations found. */
export class World {
  scheduler = new Scheduler();
  /** By how much the wall clocks have been set. */
  wallShiftMs = 0;
  /** The process of all that never fails: the clients, the storage servers and the faults. */
  outside = new Process(this);
  violations = [];
  #hash = createHash('sha256');
  #print;

  /** `print` gets each line of the trace. */
  constructor(seed, print) {
    this.random = new Random(seed);
    this.#print = print;
  }

  get nowMs() {
    return this.scheduler.nowMs;
  }

  /** Equal for two runs only if they did the same things at the same times. */
  get digest() {
    return this.#hash.copy().update(String(this.scheduler.fingerprint)).digest('hex').slice(0, 16);
  }

  note(who, what) {
    this.#hash.update(who + what);
    this.#print?.(`${this.nowMs.toFixed(2).padStart(10)} ${who.padEnd(12)} ${what}`);
  }

  violate(promise, detail) {
    this.note('VIOLATION', `${promise}: ${detail}`);
    this.violations.push({ promise, detail });
  }

  sleep(delayMs) {
    return sleep(this.outside, delayMs);
  }

  async until(isDone) {
    while (!(await isDone())) await this.sleep(100);
  }

  /** Lets time pass until the task is done. Past a limit, it rejects with `Stalled`. */
  run(task, { untilMs = 600_000, eventsMax = Infinity } = {}) {
    return this.scheduler.run(task(), { untilMs, eventsMax });
  }
}

/** Carries things to a process in order, each after a delay of its own. */
export class Pipe {
  #world;
  #to;
  #lastMs = 0;

  constructor(world, to) {
    this.#world = world;
    this.#to = to;
  }

  send(delayMs, arrive) {
    this.#lastMs = Math.max(this.#lastMs, this.#world.nowMs + delayMs);
    this.#to.receiveAt(this.#lastMs, arrive);
  }
}
