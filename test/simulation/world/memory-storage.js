import { entryOf, sum } from '../../../dist/src/lib/collections.js';
import { checkClaim, checkHeld } from '../../../dist/src/storage/ports/fencing.js';

/** The first items, up to the one whose bytes reach the limit. */
function upTo(maxBytes, items) {
  let total = 0;
  const last = items.findIndex(({ bytes }) => (total += bytes.length) >= maxBytes);
  return last < 0 ? items : items.slice(0, last + 1);
}

/** The reading half of a `MetaStore`, as of the changes that it has been given. */
export class MetaCopy {
  #entries = new Map();
  #watchers = new Set();

  async get(key) {
    return this.#entries.get(key);
  }

  async list(prefix) {
    return this.entries(prefix);
  }

  async watch(prefix, onChange) {
    const watcher = { prefix, onChange };
    for (const entry of this.entries(prefix)) onChange(entry);
    this.#watchers.add(watcher);
    return () => void this.#watchers.delete(watcher);
  }

  entries(prefix) {
    return [...this.#entries.values()].filter(({ key }) => key.startsWith(prefix));
  }

  revisionOf(key) {
    return this.#entries.get(key)?.revision ?? 0;
  }

  apply(change) {
    if (change.value) this.#entries.set(change.key, change);
    else this.#entries.delete(change.key);
    for (const { prefix, onChange } of this.#watchers) {
      if (change.key.startsWith(prefix)) onChange(change);
    }
  }
}

class MemoryMeta extends MetaCopy {
  /** A revision is a place in this list, counted from 1. */
  changes = [];

  async compareAndSet(key, revision, value) {
    if (revision !== this.revisionOf(key)) return false;
    const change = { key, value: value && Buffer.from(value), revision: this.changes.length + 1 };
    this.changes.push(change);
    this.apply(change);
    return true;
  }

  async sync() {}
}

const byTime = (a, b) => a.atMs - b.atMs || (a.actor > b.actor) - (a.actor < b.actor);

class MemoryState {
  /** Hears of each change as it is applied. */
  onWrite;
  #actors = new Map();

  async claim(fence) {
    const blank = () => ({ entries: new Map(), wakeAtMs: Infinity });
    const stored = entryOf(this.#actors, fence.actor, blank);
    checkClaim(fence, stored.epoch);
    Object.assign(stored, fence);
    return { entries: [...stored.entries], wakeAtMs: stored.wakeAtMs };
  }

  async write(fence, change) {
    this.apply(fence, change);
  }

  async forget(fence) {
    checkHeld(fence, this.#actors.get(fence.actor));
    this.#actors.delete(fence.actor);
  }

  async wakes(shard, limit, after) {
    return [...this.#actors.values()]
      .filter((stored) => stored.shard === shard && stored.wakeAtMs < Infinity)
      .map(({ actor, wakeAtMs }) => ({ actor, atMs: wakeAtMs }))
      .filter((wake) => !after || byTime(wake, after) > 0)
      .sort(byTime)
      .slice(0, limit);
  }

  apply(fence, change) {
    const stored = checkHeld(fence, this.#actors.get(fence.actor));
    for (const key of change.deletes) stored.entries.delete(key);
    for (const [key, value] of change.puts) stored.entries.set(key, value);
    stored.wakeAtMs = change.wakeAtMs ?? stored.wakeAtMs;
    this.onWrite?.(fence, change);
  }
}

const emptyLog = () => ({ records: [], endOffset: 0, newestMs: 0 });

function extentOf({ records, endOffset, newestMs }) {
  const { firstOffset = endOffset, timeMs: oldestMs = Infinity } = records[0] ?? {};
  const bytes = sum(records, (record) => record.bytes.length);
  return { firstOffset, endOffset, bytes, oldestMs, newestMs };
}

class MemoryLog {
  #state;
  #logs = new Map();

  constructor(state) {
    this.#state = state;
  }

  async claim(fence) {
    const log = entryOf(this.#logs, fence.actor, emptyLog);
    checkClaim(fence, log.epoch);
    log.epoch = fence.epoch;
    return extentOf(log);
  }

  async append(fence, records, alongside) {
    const log = this.#held(fence);
    if (alongside) this.#state.apply(fence, alongside);
    log.records.push(...records);
    ({ endOffset: log.endOffset, timeMs: log.newestMs } = records.at(-1));
  }

  async read(actor, offset, maxBytes) {
    const records = this.recordsOf(actor).filter(({ endOffset }) => endOffset > offset);
    return upTo(maxBytes, records);
  }

  async seek(actor, { timeMs, lastBytes }) {
    const log = this.#logs.get(actor) ?? emptyLog();
    let bytesLeft = extentOf(log).bytes;
    for (const record of log.records) {
      if (record.timeMs >= timeMs || bytesLeft <= lastBytes) return record.firstOffset;
      bytesLeft -= record.bytes.length;
    }
    return log.endOffset;
  }

  async trim(fence, beforeOffset) {
    const log = this.#held(fence);
    log.records = log.records.filter(({ endOffset }) => endOffset > beforeOffset);
    return extentOf(log);
  }

  async destroy(fence) {
    this.#held(fence);
    this.#logs.delete(fence.actor);
  }

  recordsOf(actor) {
    return this.#logs.get(actor)?.records ?? [];
  }

  #held(fence) {
    return checkHeld(fence, this.#logs.get(fence.actor));
  }
}

export class MemoryMailbox {
  entries = [];
  #position = 0;

  async post(posts) {
    const entry = ({ target, bytes }) => ({ target, bytes, position: ++this.#position });
    this.entries.push(...posts.map(entry));
  }

  async depth() {
    return this.entries.length;
  }

  async targets() {
    return [...new Set(this.entries.map(({ target }) => target))];
  }

  async peek(target, maxBytes) {
    const own = this.entries.filter((entry) => entry.target === target);
    return upTo(maxBytes, own);
  }

  async remove(target, throughPosition) {
    this.entries = this.entries.filter(
      (entry) => entry.target !== target || entry.position > throughPosition,
    );
  }
}

/** The ports that nodes share. Each call takes effect at once, and never fails by itself. */
export function memoryStorage() {
  const state = new MemoryState();
  return { meta: new MemoryMeta(), state, log: new MemoryLog(state) };
}
