/** A value's place in a heap. */
export class HeapEntry<T> {
  readonly heap: Heap<T>;
  readonly value: T;
  readonly priority: number;
  readonly sequence: number;
  /** For the heap. -1 once it has left. */
  index = -1;

  constructor(heap: Heap<T>, value: T, priority: number, sequence: number) {
    this.heap = heap;
    this.value = value;
    this.priority = priority;
    this.sequence = sequence;
  }

  remove(): void {
    this.heap.remove(this);
  }
}

/**
 * A binary min-heap from which any entry can be removed in O(log n). Of equal priorities, the one
 * that was added first comes first.
 */
export class Heap<T> {
  readonly #entries: HeapEntry<T>[] = [];
  #sequence = 0;

  get size(): number {
    return this.#entries.length;
  }

  get first(): T | undefined {
    return this.#entries[0]?.value;
  }

  /** Infinity if it is empty. */
  get firstPriority(): number {
    return this.#entries[0]?.priority ?? Infinity;
  }

  /** In no order. */
  entries(): readonly HeapEntry<T>[] {
    return this.#entries;
  }

  add(value: T, priority: number): HeapEntry<T> {
    const entry = new HeapEntry(this, value, priority, this.#sequence++);
    this.#place(entry, this.#entries.length);
    return entry;
  }

  remove(entry: HeapEntry<T>): void {
    const { index } = entry;
    if (index < 0) return;
    entry.index = -1;
    const last = this.#entries.pop();
    if (last && last !== entry) this.#place(last, index);
  }

  /** Moves the entry up or down from a free place, to where it belongs. */
  #place(entry: HeapEntry<T>, start: number): void {
    const entries = this.#entries;
    let index = start;
    while (index > 0) {
      const parent = entries[(index - 1) >>> 1];
      if (!parent || !isBefore(entry, parent)) break;
      index = this.#move(parent, index);
    }
    while (2 * index + 1 < entries.length) {
      const left = entries[2 * index + 1];
      const right = 2 * index + 2 < entries.length ? entries[2 * index + 2] : undefined;
      const child = left && right && isBefore(right, left) ? right : left;
      if (!child || !isBefore(child, entry)) break;
      index = this.#move(child, index);
    }
    this.#move(entry, index);
  }

  /** Returns the place that it had. */
  #move(entry: HeapEntry<T>, index: number): number {
    const before = entry.index;
    this.#entries[index] = entry;
    entry.index = index;
    return before;
  }
}

/** Gives a value another priority or heap. With no heap, or Infinity, it only leaves its old place. */
export function moveTo<T>(
  entry: HeapEntry<T> | undefined,
  heap: Heap<T> | undefined,
  value: T,
  priority: number,
): HeapEntry<T> | undefined {
  if (entry && entry.heap === heap && entry.priority === priority) return entry;
  entry?.remove();
  return priority === Infinity ? undefined : heap?.add(value, priority);
}

function isBefore<T>(a: HeapEntry<T>, b: HeapEntry<T>): boolean {
  return a.priority < b.priority || (a.priority === b.priority && a.sequence < b.sequence);
}
