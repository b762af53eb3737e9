import { deferred } from '../../dist/src/lib/async.js';

const WRITES = {
  meta: ['compareAndSet'],
  state: ['claim', 'write', 'forget'],
  log: ['claim', 'append', 'trim', 'destroy'],
  mailbox: ['post', 'remove'],
};

/**
 * The same storage, with each write going through `around({name, args}, write)`. A name is such as
 * 'log.append', and `write()` does the real thing.
 */
export function interceptWrites(storage, around) {
  const ports = Object.entries(WRITES).map(([portName, methods]) => {
    const get = (port, method) => {
      const run = (...args) => port[method](...args);
      if (!methods.includes(method)) return run;
      return (...args) => around({ name: `${portName}.${method}`, args }, () => run(...args));
    };
    return [portName, new Proxy(storage[portName], { get })];
  });
  return { ...storage, ...Object.fromEntries(ports) };
}

/** Stands before a storage, to hold its writes back or make them fail. */
export class WriteGate {
  /** The writes that are being held back. */
  held = [];
  #opened = deferred();
  #shouldHold = () => false;
  #faults = [];

  wrap = (storage) =>
    interceptWrites(storage, async (call, write) => {
      const index = this.#faults.findIndex(({ matches }) => matches(call));
      if (index >= 0) throw this.#faults.splice(index, 1)[0].error;
      if (this.#shouldHold(call)) {
        this.held.push(call);
        await this.#opened.promise;
      }
      return write();
    });

  hold(matches = () => true) {
    this.#shouldHold = matches;
  }

  release() {
    this.#shouldHold = () => false;
    this.held = [];
    this.#opened.resolve();
    this.#opened = deferred();
  }

  /** The next write that matches is not done, and fails with the error. */
  failOnce(matches, error) {
    this.#faults.push({ matches, error });
  }
}
