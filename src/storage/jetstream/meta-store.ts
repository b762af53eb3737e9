import { ignore } from '../../lib/async.js';
import { systemClock as clock } from '../../lib/clock.js';
import { hasCode, MeshError } from '../../model/errors.js';
import type { Nats } from '../../transport/nats/connection.js';
import { defineFormat } from '../ports/format.js';
import type { MetaChange, MetaEntry, MetaStore } from '../ports/index.js';
import { persist } from './api.js';
import { META_FEED, type Place, tokenOf } from './layout.js';
import type { StoredMessage } from './stream.js';

/** The feed is at most once, so silence proves nothing: the stream is also asked this often. */
const CATCH_UP_INTERVAL_MS = 1000;
const NOTHING = new Uint8Array();

/** Each load may be answered by another replica. */
const LOAD_TRIES = 10;

/** A deleted key keeps a message, so that all who follow see it. So keys never become fewer. */
interface Entry {
  readonly key: string;
  readonly value: Uint8Array | null;
  /** Makes the bytes unique. */
  readonly write: string;
  /** The stream has at least so many keys, with this one. */
  readonly keys?: number;
  /** It is the first message of its key. */
  readonly isFirst?: boolean;
}

const entryFormat = defineFormat<Entry>('a meta entry', 1);

/** Runs a task for all who asked before it began, and again for those who asked since. */
function shared(task: () => Promise<void>): () => Promise<void> {
  let running: Promise<unknown> = Promise.resolve();
  let next: Promise<void> | undefined;
  return () => {
    if (next) return next;
    next = running.then(() => {
      next = undefined;
      return task();
    });
    running = next.catch(ignore);
    return next;
  };
}

/**
 * A stream that keeps the last message of each key, and a copy of it in memory. The copy follows
 * the stream by sequence, without a JetStream consumer, which would have to be rebuilt after each
 * election. A revision is a sequence.
 */
export class JetStreamMetaStore implements MetaStore {
  readonly #place: Place;
  /** Without the deleted keys, which would grow for as long as subscriptions come and go. */
  readonly #entries = new Map<string, MetaEntry>();
  readonly #watchers = new Set<{ prefix: string; onChange: (change: MetaChange) => void }>();
  readonly #onUnreadable: (error: unknown) => void;
  readonly #stopFeed: () => void;
  readonly #timer: NodeJS.Timeout;
  /** The copy reflects every message up to here. */
  #sequence = 0;
  /** Until it is loaded: the keys that were read, and how many the messages say there are. */
  #loading: { keys: Set<string>; expected: number } | undefined = { keys: new Set(), expected: 0 };
  /** At most as many as the stream has, deleted ones included. */
  #keyCount = 0;
  /** Set once an entry could not be read. The copy then lacks it, and is never up to date again. */
  #damage: Error | undefined;

  private constructor(nats: Nats, place: Place, onUnreadable: (error: unknown) => void) {
    this.#place = place;
    this.#onUnreadable = onUnreadable;
    const catchUp = () => void this.#catchUp().catch(ignore);
    this.#timer = setInterval(catchUp, CATCH_UP_INTERVAL_MS);
    this.#stopFeed = nats.subscribe(`${META_FEED}.>`, (bytes, message) => {
      const sequence = Number(message.header('Nats-Sequence'));
      place.stream.witness(sequence);
      if (sequence === this.#sequence + 1) this.#apply({ sequence, bytes });
      else if (sequence > this.#sequence) catchUp();
    });
  }

  /**
   * NATS skips a message that is damaged on its disk, and says nothing. So a copy counts only if
   * it has as many keys as there should be. `onUnreadable` hears of an entry that this release, or
   * a watcher, cannot make sense of.
   */
  static async load(
    nats: Nats,
    place: Place,
    deadlineMs: number,
    onUnreadable: (error: unknown) => void,
  ): Promise<JetStreamMetaStore> {
    for (let tries = 1; ; tries++) {
      const store = new JetStreamMetaStore(nats, place, onUnreadable);
      const missing = await store.#load(deadlineMs).catch((error: unknown) => {
        store.close();
        throw error;
      });
      if (missing <= 0) return store;
      store.close();
      if (tries < LOAD_TRIES) continue;
      throw new MeshError(
        'RECORD_UNREADABLE',
        `the JetStream stream ${place.stream.name} is damaged: it has lost ${missing} of its definitions; restore NATS's data from a backup`,
      );
    }
  }

  get(key: string): Promise<MetaEntry | undefined> {
    return Promise.resolve(this.#entries.get(key));
  }

  list(prefix: string): Promise<MetaEntry[]> {
    return Promise.resolve(this.#withPrefix(prefix));
  }

  async compareAndSet(key: string, revision: number, value: Uint8Array | null): Promise<boolean> {
    const subject = `${this.#place.subject}.${tokenOf(key)}`;
    const { stream } = this.#place;
    for (let sequence = revision; ;) {
      const isFirst = sequence === 0;
      const keys = this.#keyCount + Number(isFirst);
      const bytes = entryFormat.encode({ key, value, write: clock.randomId(), keys, isFirst });
      if (bytes.length > stream.maxPayload) {
        throw new MeshError('INVALID_REQUEST', "the definition is larger than NATS's max_payload");
      }
      const written = await stream.appendIf(subject, bytes, { filter: subject, sequence });
      if (written !== undefined) {
        await this.#reach(written);
        return true;
      }
      await this.#catchUp();
      if (this.#damage) throw this.#damage;
      if (revision !== 0 || this.#entries.has(key)) return false;
      // An absent key may have been deleted, and a write must then follow that message.
      const last = await stream.last(subject);
      if (!last || last.sequence <= sequence || entryFormat.decode(last.bytes).value) return false;
      sequence = last.sequence;
    }
  }

  watch(prefix: string, onChange: (change: MetaChange) => void): Promise<() => void> {
    return new Promise((resolve) => {
      const watcher = { prefix, onChange };
      for (const entry of this.#withPrefix(prefix)) onChange(entry);
      this.#watchers.add(watcher);
      resolve(() => void this.#watchers.delete(watcher));
    });
  }

  /** Even a leader may answer a read after it has been deposed, but it cannot get a write through. */
  readonly sync = shared(async () => {
    await this.#reach(await this.#place.stream.append(`${this.#place.subject}.sync`, NOTHING));
  });

  close(): void {
    clearInterval(this.#timer);
    this.#stopFeed();
  }

  /** Resolves to how many keys are missing. */
  async #load(deadlineMs: number): Promise<number> {
    const { stream } = this.#place;
    // One subject may be that of `sync`.
    const stored = (await persist(() => stream.countSubjects(), deadlineMs)) - 1;
    await persist(() => this.sync(), deadlineMs);
    const { keys, expected = 0 } = this.#loading ?? {};
    this.#loading = undefined;
    this.#keyCount = keys?.size ?? 0;
    return Math.max(stored, expected) - this.#keyCount;
  }

  readonly #catchUp = shared(async () => {
    const { stream, subject } = this.#place;
    for await (const message of stream.scan(`${subject}.>`, this.#sequence + 1))
      this.#apply(message);
  });

  #reach(sequence: number): Promise<void> {
    return persist(async () => {
      // The feed's copy of a write is sent just after its confirmation, and is likely here by now.
      if (this.#sequence < sequence) await new Promise(setImmediate);
      if (this.#sequence < sequence) await this.#catchUp();
      if (this.#damage) throw this.#damage;
      if (this.#sequence < sequence)
        throw new MeshError('UNAVAILABLE', 'the meta store lags; try again');
    });
  }

  #apply({ sequence, bytes }: StoredMessage): void {
    if (sequence <= this.#sequence || this.#damage) return;
    try {
      if (bytes.length > 0) {
        // A copy, since a view would keep alive all that arrived with it.
        const entry = entryFormat.decode(Buffer.from(bytes));
        this.#count(entry);
        const { key, value } = entry;
        const change = { key, value, revision: sequence };
        if (value) this.#entries.set(key, { ...change, value });
        else this.#entries.delete(key);
        for (const { prefix, onChange } of this.#watchers)
          if (key.startsWith(prefix)) onChange(change);
      }
    } catch (error) {
      this.#damage = hasCode(error, 'RECORD_UNREADABLE')
        ? new MeshError(
            error.code,
            `message ${sequence} of the JetStream stream ${this.#place.stream.name}: ${error.message}; restore NATS's data from a backup`,
          )
        : (error as Error);
      this.#onUnreadable(this.#damage);
      return;
    }
    this.#sequence = sequence;
  }

  #count({ key, keys = 0, isFirst }: Entry): void {
    if (this.#loading) {
      this.#loading.keys.add(key);
      this.#loading.expected = Math.max(this.#loading.expected, keys);
    } else {
      this.#keyCount = Math.max(this.#keyCount + Number(isFirst ?? false), keys);
    }
  }

  #withPrefix(prefix: string): MetaEntry[] {
    return [...this.#entries.values()].filter(({ key }) => key.startsWith(prefix));
  }
}
