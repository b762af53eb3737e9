import type { Clock } from '../lib/clock.js';
import { sum } from '../lib/collections.js';
import { MeshError } from '../model/errors.js';
import type { MeshEvent } from '../model/event/index.js';
import type { Limits } from '../model/limits.js';

const DISK_CHECK_INTERVAL_MS = 100;
/** Roughly what an event costs in memory, besides its text, on its way to the log. */
const EVENT_OVERHEAD_BYTES = 256;

export interface AdmissionDependencies {
  readonly clock: Clock;
  readonly limits: Limits;
  /** Publishes are refused while the disk has less than this left. */
  readonly minFreeBytes: number;
  readonly storage: { freeBytes(): Promise<number> };
}

/** Decides whether this node has the memory and the disk for more events. */
export class Admission {
  readonly #deps: AdmissionDependencies;
  #pendingBytes = 0;
  #disk = { checkedAtMs: -Infinity, freeBytes: Promise.resolve(0) };

  constructor(deps: AdmissionDependencies) {
    this.#deps = deps;
  }

  /** LMDB needs free pages even to delete, so publishes stop well before the disk is full. */
  async checkDisk(): Promise<void> {
    const { clock, storage, minFreeBytes } = this.#deps;
    if (clock.now() - this.#disk.checkedAtMs >= DISK_CHECK_INTERVAL_MS) {
      this.#disk = { checkedAtMs: clock.now(), freeBytes: storage.freeBytes() };
    }
    if ((await this.#disk.freeBytes) >= minFreeBytes) return;
    throw new MeshError(
      'DISK_FULL',
      `the disk has less than ${minFreeBytes} bytes free (storage.minFreeBytes); make room, then publish again`,
    );
  }

  /** Counts the events against the node's memory. Undefined if they do not fit, else their release. */
  reserve(events: readonly MeshEvent[]): (() => void) | undefined {
    const bytes = sum(events, ({ json }) => json.length + EVENT_OVERHEAD_BYTES);
    // A publish that is larger than the limit gets in when it is alone.
    const isAlone = this.#pendingBytes === 0;
    if (!isAlone && this.#pendingBytes + bytes > this.#deps.limits.pendingPublishBytes)
      return undefined;
    this.#pendingBytes += bytes;
    return () => void (this.#pendingBytes -= bytes);
  }
}
