const isBefore = (a, b) => a.atMs < b.atMs || (a.atMs === b.atMs && a.serial < b.serial);

/** Virtual time: a heap of events `{atMs, run}`. Those of one moment run in the order of adding. */
export class Scheduler {
  nowMs = 0;
  events = 0;
  /** Depends on the time of every event that has run. */
  fingerprint = 0;
  #heap = [];
  #serial = 0;

  /** An event that is added again keeps its place in the order. */
  add(event) {
    event.serial ??= ++this.#serial;
    const heap = this.#heap;
    let place = heap.length;
    for (let parent; place > 0 && isBefore(event, heap[(parent = (place - 1) >> 1)]);) {
      heap[place] = heap[parent];
      place = parent;
    }
    heap[place] = event;
  }

  /** Runs events until the promise settles, and settles like it. */
  run(promise, { untilMs, eventsMax }) {
    return new Promise((resolve, reject) => {
      let isOver = false;
      promise.finally(() => (isOver = true)).then(resolve, reject);
      // A tick that is queued from a microtask runs once no microtask is left.
      const stepWhenQuiet = () => queueMicrotask(() => process.nextTick(step));
      const step = () => {
        if (isOver) return;
        try {
          const event = this.#takeNext();
          if (!event || event.atMs > untilMs || ++this.events > eventsMax) throw new Stalled(this);
          this.nowMs = Math.max(this.nowMs, event.atMs);
          this.fingerprint = Math.imul(this.fingerprint ^ (this.nowMs * 1024), 0x01000193);
          event.run();
          stepWhenQuiet();
        } catch (error) {
          reject(error);
        }
      };
      stepWhenQuiet();
    });
  }

  #takeNext() {
    while (this.#heap.length > 0) {
      const event = this.#takeFirst();
      if (event.process.admits(event)) return event;
    }
    return undefined;
  }

  #takeFirst() {
    const heap = this.#heap;
    const first = heap[0];
    const last = heap.pop();
    if (heap.length === 0) return first;
    let place = 0;
    for (let child = 1; child < heap.length; child = 2 * place + 1) {
      if (child + 1 < heap.length && isBefore(heap[child + 1], heap[child])) child += 1;
      if (!isBefore(heap[child], last)) break;
      heap[place] = heap[child];
      place = child;
    }
    heap[place] = last;
    return first;
  }
}

export class Stalled extends Error {
  constructor({ nowMs, events }) {
    super(`not finished after ${Math.round(nowMs)} ms and ${events} events`);
  }
}
