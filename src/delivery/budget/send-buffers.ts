import type { LogFields } from '../../lib/logger.js';

/** Checks in a row without progress after which a receiver may be cut off. */
const STALLED_CHECKS = 4;
/** A slow reader's progress shows in bursts, so its pauses count for this many times less. */
const SLOW_READER_ALLOWANCE = 10;

/** Whoever bytes are on their way to. */
export interface Receiver {
  readonly kind: 'http' | 'websocket' | 'tcp' | 'grpc' | 'webhook';
  /** Names it in the log. */
  readonly fields: LogFields;
  /** A number that changes when it has taken a part of a write. */
  progress?(): number;
  /** Must free all that its buffer holds, and cost its deliveries no attempt. */
  cutOff(): void;
}

/** Usually an ArrayBuffer, since a view keeps all of that alive. */
export interface Memory {
  readonly byteLength: number;
}

/** What is waiting for one receiver to take it. */
export interface SendBuffer {
  /** Returns the function to call once the receiver has taken it. */
  hold(memory: Memory): () => void;
  close(): void;
}

interface Backlog {
  readonly receiver: Receiver;
  readonly held: Set<{ readonly memory: Memory }>;
  progress: number | undefined;
  /** Counted in checks, not in time: while this thread is busy, nobody can make progress. */
  stalledChecks: number;
  /** How often it has gone on after a pause. Once may be only its system's buffer growing. */
  resumptions: number;
  isClosed: boolean;
}

/** Counts the memory that waits for receivers, and finds those that do not read. */
export class SendBuffers {
  readonly #onChange: () => void;
  /** Memory that several writes share counts once. */
  readonly #references = new Map<Memory, number>();
  readonly #backlogs = new Set<Backlog>();
  /** As of the last check. The most stalled is last. */
  #ranking: Backlog[] = [];
  #bytes = 0;
  /** Checks in a row since which room was needed, and no receiver was plainly stalled. */
  #shortChecks = 0;
  #isShort = false;

  constructor(onChange: () => void) {
    this.#onChange = onChange;
  }

  get bytes(): number {
    return this.#bytes;
  }

  /** How many receivers have something waiting. */
  get size(): number {
    return this.#backlogs.size;
  }

  open(receiver: Receiver): SendBuffer {
    const backlog: Backlog = {
      receiver,
      held: new Set(),
      progress: undefined,
      stalledChecks: 0,
      resumptions: 0,
      isClosed: false,
    };
    return {
      hold: (memory) => {
        const write = { memory };
        if (!backlog.isClosed) {
          backlog.held.add(write);
          this.#backlogs.add(backlog);
          this.#refer(memory, 1);
        }
        return () => {
          if (!backlog.held.delete(write)) return;
          noteProgress(backlog, undefined);
          if (backlog.held.size === 0) this.#backlogs.delete(backlog);
          this.#refer(memory, -1);
        };
      },
      close: () => this.#close(backlog),
    };
  }

  /** Call it at regular times. */
  check(): void {
    for (const backlog of this.#backlogs) {
      const progress = backlog.receiver.progress?.();
      if (progress !== (backlog.progress ??= progress)) noteProgress(backlog, progress);
      else backlog.stalledChecks += 1;
    }
    this.#ranking = [];
    this.#shortChecks = this.#isShort ? this.#shortChecks + 1 : 0;
    this.#isShort = false;
  }

  /** Returns the receiver that it has cut off, if any has been stalled for long enough. */
  cutOffMostStalled(): Receiver | undefined {
    if (this.#ranking.length === 0)
      this.#ranking = [...this.#backlogs].reverse().sort((a, b) => stallOf(a) - stallOf(b));
    while (this.#ranking.at(-1)?.held.size === 0) this.#ranking.pop();
    const backlog = this.#chooseStalled();
    if (!backlog) return undefined;
    this.#close(backlog);
    backlog.receiver.cutOff();
    return backlog.receiver;
  }

  /** A slow reader goes only once the others have had the time to show that they do not read. */
  #chooseStalled(): Backlog | undefined {
    const worst = this.#ranking.at(-1);
    this.#isShort = !worst || stallOf(worst) < STALLED_CHECKS;
    if (!this.#isShort) this.#shortChecks = 0;
    else if (this.#shortChecks <= STALLED_CHECKS) return undefined;
    return this.#ranking.findLast(
      ({ held, stalledChecks }) => held.size > 0 && stalledChecks >= STALLED_CHECKS,
    );
  }

  #close(backlog: Backlog): void {
    backlog.isClosed = true;
    this.#backlogs.delete(backlog);
    for (const { memory } of backlog.held) this.#refer(memory, -1);
    backlog.held.clear();
  }

  #refer(memory: Memory, change: 1 | -1): void {
    const before = this.#references.get(memory) ?? 0;
    const after = before + change;
    if (after > 0) this.#references.set(memory, after);
    else this.#references.delete(memory);
    if (before === 0 || after === 0) this.#bytes += change * memory.byteLength;
    this.#onChange();
  }
}

function noteProgress(backlog: Backlog, progress: number | undefined): void {
  if (backlog.stalledChecks > 1) backlog.resumptions += 1;
  backlog.stalledChecks = 0;
  backlog.progress = progress;
}

function stallOf({ stalledChecks, resumptions }: Backlog): number {
  return resumptions > 1 ? stalledChecks / SLOW_READER_ALLOWANCE : stalledChecks;
}
