import { defineFormat } from '../../../storage/ports/format.js';
import {
  type Entries,
  positionOf,
  sizeOf,
  type Slice,
  type Source,
  type Value,
} from './entries.js';
import type { StoreSettings } from './settings.js';

/** Entries of the actor's state that hold changes. Past it they are replaced by one, or by a run. */
const STORED_TURNS_MAX = 256;
const SLICE_ENTRIES = 256;
/** However many memtables a worker has, each may grow to this share of its usual size. */
const SHARE_MIN = 1 / 32;

/** What one turn did: it deleted the keys before one, and then made these changes. */
const changesFormat = defineFormat<Entries & { before: string }>("a sorted store's changes", 1);

/** The changes that are in no run yet. They are in memory, and turn by turn in the actor's state. */
export class Memtable implements Source {
  readonly from = '';
  readonly #settings: StoreSettings;
  readonly #entries = new Map<string, Value>();
  #keys: string[] = [];
  #isSorted = true;
  #bytes = 0;
  #tombstones = 0;
  #newest = -Infinity;
  /** This turn's changes. */
  readonly #changed = new Set<string>();
  #deletedBefore = '';
  #storedTurns = 0;
  /** All that was set since it was last cleared, which the state holds even if it is deleted. */
  #writtenBytes = 0;
  /** Its part of the worker's `memtableBytes`. */
  #heldBytes = 0;

  constructor(settings: StoreSettings) {
    this.#settings = settings;
    for (let changes; (changes = this.#stored(this.#storedTurns)); this.#storedTurns++) {
      const { before, keys, values } = changes;
      this.deleteBefore(before);
      keys.forEach((key, at) => this.set(key, values[at] ?? null));
    }
    this.#endTurn();
  }

  get values(): number {
    return this.#entries.size - this.#tombstones;
  }

  get tombstones(): number {
    return this.#tombstones;
  }

  /** No value has a later time. */
  get newest(): number {
    return this.#newest;
  }

  /** Whether it must be cleared, and what it holds be stored anew. */
  get isFull(): boolean {
    return this.#writtenBytes >= this.#bytesMax || this.#storedTurns >= STORED_TURNS_MAX;
  }

  /** Whether so much is too little for a run. */
  isSmall(moreBytes = 0): boolean {
    return this.#bytes + moreBytes <= this.#bytesMax / 8;
  }

  get(key: string): Value | undefined {
    return this.#entries.get(key);
  }

  set(key: string, value: Value): void {
    const old = this.#entries.get(key);
    if (old === undefined) {
      this.#isSorted &&= (this.#keys.at(-1) ?? '') <= key;
      this.#keys.push(key);
    } else {
      this.#count(key, old, -1);
    }
    this.#entries.set(key, value);
    this.#count(key, value, 1);
    this.#changed.add(key);
    this.#writtenBytes += sizeOf(key, value);
    if (value)
      this.#newest = Math.max(this.#newest, this.#settings.expiry?.timeOf(value) ?? Infinity);
  }

  deleteBefore(before: string): void {
    if (before === '') return;
    const keys = this.#sortedKeys();
    for (const key of keys.splice(0, positionOf(keys, before))) {
      this.#count(key, this.#entries.get(key) ?? null, -1);
      this.#entries.delete(key);
      this.#changed.delete(key);
      if (before > this.#deletedBefore) this.#deletedBefore = before;
    }
  }

  sliceAt(key: string): Slice | undefined {
    const at = positionOf(this.#sortedKeys(), key);
    const keys = this.#keys.slice(at, at + SLICE_ENTRIES);
    const lastKey = keys.at(-1);
    return lastKey === undefined ? undefined : { ...this.#withValues(keys), lastKey };
  }

  /** Empties it, in the state too, and returns what it held. */
  take(): Entries {
    const entries = this.#withValues(this.#sortedKeys());
    while (this.#storedTurns > 0)
      this.#settings.context.state.delete(this.#keyOf(--this.#storedTurns));
    this.#entries.clear();
    this.#keys = [];
    this.#bytes = this.#tombstones = this.#writtenBytes = 0;
    this.#newest = -Infinity;
    this.#endTurn();
    return entries;
  }

  /** Puts this turn's changes into the state. */
  store(): void {
    if (this.#changed.size === 0 && this.#deletedBefore === '') return;
    const changes = { before: this.#deletedBefore, ...this.#withValues([...this.#changed]) };
    this.#settings.context.state.set(this.#keyOf(this.#storedTurns), changesFormat, changes);
    // Views of the state's copy replace the caller's values, which may keep whole requests alive.
    const values = this.#stored(this.#storedTurns++)?.values ?? [];
    changes.keys.forEach((key, at) => this.#entries.set(key, values[at] ?? null));
    this.#endTurn();
  }

  dispose(): void {
    this.#hold(0);
  }

  get #bytesMax(): number {
    const { sizes, worker } = this.#settings;
    const { memtableBytes: usual, workerMemtableBytes: total } = sizes;
    if (worker.memtableBytes <= total) return usual;
    return Math.min(usual, Math.max(SHARE_MIN * usual, total / worker.memtables));
  }

  #endTurn(): void {
    this.#changed.clear();
    this.#deletedBefore = '';
    this.#hold(this.#writtenBytes);
  }

  #hold(bytes: number): void {
    const { worker } = this.#settings;
    worker.memtables += Math.sign(bytes) - Math.sign(this.#heldBytes);
    worker.memtableBytes += bytes - this.#heldBytes;
    this.#heldBytes = bytes;
  }

  #count(key: string, value: Value, sign: 1 | -1): void {
    this.#bytes += sign * sizeOf(key, value);
    if (!value) this.#tombstones += sign;
  }

  #sortedKeys(): string[] {
    if (!this.#isSorted) this.#keys.sort();
    this.#isSorted = true;
    return this.#keys;
  }

  #withValues(keys: string[]): Entries {
    return { keys, values: keys.map((key) => this.#entries.get(key) ?? null) };
  }

  #keyOf(turn: number): string {
    return `${this.#settings.name}/changes/${turn}`;
  }

  #stored(turn: number) {
    return this.#settings.context.state.get(this.#keyOf(turn), changesFormat);
  }
}
