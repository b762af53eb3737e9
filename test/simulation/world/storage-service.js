import { ignore } from '../../../dist/src/lib/async.js';
import { MeshError } from '../../../dist/src/model/errors.js';
import { memoryStorage, MetaCopy } from './memory-storage.js';
import { Pipe } from './world.js';

const FENCED_WRITES = {
  state: ['claim', 'write', 'forget'],
  log: ['claim', 'append', 'trim', 'destroy'],
};
const READS = { state: ['wakes'], log: ['read', 'seek'] };
const FAILURES = ['not applied', 'applied', 'applied later'];

/** Shared storage as the nodes reach it: slowly, and at times without learning the outcome. */
export class StorageService {
  stored = memoryStorage();
  /** For each call, the chance that it fails or is slow; for each change, that a watch is late. */
  noise = { fail: 0, slow: 0, lateWatch: 0 };
  /** Functions of a node's name. All its calls fail while one holds. */
  outages = new Set();
  #world;
  #ports;
  /** For each actor, a count of the writes to it. */
  #versions = new Map();

  /** `wrap` may put a double in front of the stored ports. */
  constructor(world, wrap = (ports) => ports) {
    this.#world = world;
    this.#ports = wrap(this.stored);
  }

  /** The `Storage` of one process. */
  connect(name, process, mailbox) {
    const caller = { name, process };
    const storage = {
      meta: this.#metaFor(caller),
      state: {},
      log: {},
      mailbox: this.#mailboxFor(process, mailbox),
      capabilities: { shared: true },
      freeBytes: async () => Infinity,
    };
    for (const port of ['state', 'log']) {
      for (const method of FENCED_WRITES[port]) {
        storage[port][method] = (...args) => this.#write(caller, port, method, args);
      }
      for (const method of READS[port]) {
        storage[port][method] = (...args) =>
          this.#call(caller, () => this.#ports[port][method](...args));
      }
    }
    return storage;
  }

  /** As on JetStream, a late write counts only if nothing was written since it was sent. */
  #write(caller, port, method, args) {
    const { actor, epoch } = args[0];
    const version = this.#versions.get(actor);
    const write = async () => {
      const result = await this.#ports[port][method](...args);
      this.#versions.set(actor, (this.#versions.get(actor) ?? 0) + 1);
      this.#world.note(caller.name, `${port}.${method} ${actor} at epoch ${epoch}`);
      return result;
    };
    return this.#call(caller, write, async () => this.#versions.get(actor) === version && write());
  }

  /** Reads and watches are served from a copy that lags, and that `sync` brings up to date. */
  #metaFor(caller) {
    const { random } = this.#world;
    const { meta } = this.stored;
    const copy = new MetaCopy();
    let reached = 0;
    const reach = (revision) => {
      while (reached < revision) copy.apply(meta.changes[reached++]);
    };
    const follow = ({ revision }) => {
      const delayMs = random.scaled(0.3, random.chance(this.noise.lateWatch) ? 2000 : 5);
      const arrive = () =>
        this.#isAway(caller) ? caller.process.after(1000, arrive) : reach(revision);
      caller.process.receiveAt(this.#world.nowMs + delayMs, arrive);
    };
    void meta.watch('', follow);
    copy.sync = async () => reach(await this.#call(caller, async () => meta.changes.length));
    copy.compareAndSet = async (key, revision, value) => {
      const write = async () => {
        const isWritten = await meta.compareAndSet(key, revision, value);
        if (isWritten) this.#world.note(caller.name, `meta.set ${key}`);
        return { isWritten, last: meta.changes.length };
      };
      const { isWritten, last } = await this.#call(caller, write, write);
      if (isWritten) reach(last);
      return isWritten;
    };
    return copy;
  }

  /** A crash may come before a write is on the disk, or between that and its confirmation. */
  #mailboxFor(process, mailbox) {
    const disk = new Pipe(this.#world, process);
    const turn = () => new Promise((done) => disk.send(this.#world.random.scaled(0.1, 3), done));
    const slowly =
      (method) =>
      async (...args) => {
        await turn();
        const result = await mailbox[method](...args);
        await turn();
        return result;
      };
    return Object.fromEntries(['post', 'targets', 'peek', 'remove'].map((m) => [m, slowly(m)]));
  }

  #call(caller, apply, applyLate) {
    const { random, outside } = this.#world;
    const travel = (to, arrive) => {
      const delayMs = random.scaled(0.3, random.chance(this.noise.slow) ? 1000 : 5);
      to.receiveAt(this.#world.nowMs + delayMs, arrive);
    };
    return new Promise((resolve, reject) => {
      const answer = (settle) => (outcome) => travel(caller.process, () => settle(outcome));
      const wasAway = this.#isAway(caller);
      travel(outside, () => {
        if (!wasAway && !this.#isAway(caller) && !random.chance(this.noise.fail)) {
          return void apply().then(answer(resolve), answer(reject));
        }
        const failure = wasAway || !applyLate ? 'not applied' : random.pick(FAILURES);
        this.#world.note(caller.name, `a call to storage fails: ${failure}`);
        if (failure === 'applied') apply().catch(ignore);
        if (failure === 'applied later') {
          outside.after(random.scaled(1, 3000), () => applyLate().catch(ignore));
        }
        caller.process.after(random.scaled(1, 1000), () =>
          reject(new MeshError('UNAVAILABLE', 'storage did not answer; try again')),
        );
      });
    });
  }

  #isAway({ name }) {
    for (const isAway of this.outages) if (isAway(name)) return true;
    return false;
  }
}
