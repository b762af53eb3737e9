import { sleep } from '../model/clock.js';
import { sum } from '../model/collections.js';
import { MeshError } from '../model/errors.js';
import type { MeshEvent } from '../model/event/index.js';
import type { MeshParts } from './core.js';

const DISK_CHECK_INTERVAL_MS = 100;
/** Roughly what an event costs in memory, besides its text, on its way to the log. */
const EVENT_OVERHEAD_BYTES = 256;

/** Decides whether this node has the memory and the disk for more events. */
export class Intake {
  readonly #parts: MeshParts;
  #pendingBytes = 0;
  #disk = { checkedAtMs: -Infinity, freeBytes: Promise.resolve(0) };

  constructor(parts: MeshParts) {
    this.#parts = parts;
  }

  /** LMDB needs free pages even to delete, so publishes stop well before the disk is full. */
  async checkDisk(): Promise<void> {
    const { clock, freeBytes, minFreeBytes } = this.#parts;
    if (Math.abs(clock.now() - this.#disk.checkedAtMs) >= DISK_CHECK_INTERVAL_MS) {
      this.#disk = { checkedAtMs: clock.now(), freeBytes: freeBytes() };
    }
    if ((await this.#disk.freeBytes) >= minFreeBytes) return;
    throw new MeshError(
      'DISK_FULL',
      `the disk has less than ${minFreeBytes} bytes free (storage.minFreeBytes); make room, then publish again`,
    );
  }

  /**
   * Counts the events against the node's memory while `store` runs. If they do not fit, `store`
   * gets the refusal to use in place of each of its writes.
   */
  async hold<T>(
    events: readonly MeshEvent[],
    store: (refusal: Promise<never> | undefined) => Promise<T>,
  ): Promise<T> {
    const bytes = sum(events, ({ json }) => json.length + EVENT_OVERHEAD_BYTES);
    const fits =
      this.#pendingBytes === 0 ||
      bytes === 0 ||
      this.#pendingBytes + bytes <= this.#parts.limits.pendingPublishBytes;
    if (!fits) return store(this.#refusal());
    this.#pendingBytes += bytes;
    try {
      return await store(undefined);
    } finally {
      this.#pendingBytes -= bytes;
    }
  }

  /** It takes a moment, so that the publishes already queued behind this one fail with it. */
  async #refusal(): Promise<never> {
    await sleep(this.#parts.clock, 0);
    throw new MeshError('OVERLOADED', 'too many events are waiting to be stored; slow down');
  }
}
