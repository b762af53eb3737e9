import { isFinal, type TaskSummary } from '../../model/agents/task.js';
import { type TaskIndexEntry, newestFirst, type TaskPage, type TaskQuery } from './protocol.js';

/** Finished tasks that are listed for one agent. An older one is no longer listed, but can be read for as long as it is kept. */
const FINISHED_MAX = 10_000;

/** The summaries of one agent's tasks. It does no I/O. */
export class TaskIndex {
  readonly #open = new Map<string, TaskIndexEntry>();
  /** In the order in which they ended. */
  readonly #finished = new Map<string, TaskIndexEntry>();
  #mayBeEmptyAtMs = 0;

  /** When to look whether every entry has expired. It may be too early, but never too late. */
  get mayBeEmptyAtMs(): number {
    return this.size > 0 ? this.#mayBeEmptyAtMs : Infinity;
  }

  get open(): number {
    return this.#open.size;
  }

  get size(): number {
    return this.#open.size + this.#finished.size;
  }

  entries(): TaskIndexEntry[] {
    return [...this.#open.values(), ...this.#finished.values()];
  }

  /** Returns whether it changed the index. Entries may come twice, and out of order. */
  note(entry: TaskIndexEntry): boolean {
    const { id } = entry;
    const known = this.#open.get(id) ?? this.#finished.get(id);
    // An id can come back once its first task is gone.
    if (known && (known.createdAtMs - entry.createdAtMs || known.sequence - entry.sequence) >= 0)
      return false;
    this.#open.delete(id);
    this.#finished.delete(id);
    (isFinal(entry.state) ? this.#finished : this.#open).set(id, entry);
    this.#mayBeEmptyAtMs = entry.expiresAtMs;
    // A few at once, since finding the oldest of a map means skipping all that were deleted.
    if (this.#finished.size > FINISHED_MAX * 1.1) {
      for (const oldest of [...this.#finished.keys()].slice(0, -FINISHED_MAX))
        this.#finished.delete(oldest);
    }
    return true;
  }

  forgetExpired(nowMs: number): void {
    this.#mayBeEmptyAtMs = 0;
    for (const entries of [this.#open, this.#finished]) {
      for (const { id, expiresAtMs } of entries.values()) {
        if (expiresAtMs <= nowMs) entries.delete(id);
        else this.#mayBeEmptyAtMs = Math.max(this.#mayBeEmptyAtMs, expiresAtMs);
      }
    }
  }

  list(query: TaskQuery): TaskPage {
    const { order, after, max } = query;
    const matching = this.entries().filter((entry) => matches(entry, query));
    const isAfter = (entry: TaskSummary) =>
      !after || entry[order] < after[0] || (entry[order] === after[0] && entry.id < after[1]);
    const tasks = max > 0 ? matching.filter(isAfter).sort(newestFirst(order)).slice(0, max) : [];
    return { tasks, total: matching.length };
  }
}

function matches(entry: TaskSummary, query: TaskQuery): boolean {
  return (
    (query.caller ?? entry.caller) === entry.caller &&
    (query.contextId ?? entry.contextId) === entry.contextId &&
    (query.state ?? entry.state) === entry.state &&
    entry.updatedAtMs >= (query.updatedSinceMs ?? -Infinity)
  );
}
