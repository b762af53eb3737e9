import { defineFormat, type Format } from '../ports/format.js';
import type { MetaChange, MetaEntry } from '../ports/index.js';

// A deletion is a message without a value, a tombstone, so that every node sees it. Old tombstones
// are purged, after a compaction message has said up to which sequence.
//
// NATS skips a message that is damaged on its disk, and says nothing. So each message says how many
// keys the stream must have: the live ones, and those whose tombstones may not be purged yet. A node
// that has fewer has lost one to damage. One that has more may have missed a purged tombstone.

interface MetaMessage {
  readonly key: string;
  readonly value: Uint8Array | null;
  /** Makes the bytes unique. */
  readonly write: string;
  /** The stream has at least so many keys, until the next compaction. */
  readonly keys?: number;
  /** The last compaction: tombstones up to this sequence may be gone, and `keys` leaves them out. */
  readonly compacted?: number;
}

/** The key of the compaction message. */
export const COMPACTION = '~compaction';

const entryFormat = defineFormat<MetaMessage>('a meta entry', 1);
/** A release that knows no compaction could miss a deletion. The version stops it at the first. */
const compactionFormat = defineFormat<MetaMessage>('a meta entry', 2);

export const metaMessageFormat: Format<MetaMessage> = {
  encode: (message) =>
    (message.key === COMPACTION ? compactionFormat : entryFormat).encode(message),
  decode: (bytes) => compactionFormat.decode(bytes),
};

/** The content of the meta stream, in memory. */
export class MetaCache {
  readonly entries = new Map<string, MetaEntry>();
  /** By key, the sequences of the tombstones after the last compaction, and of those before it. */
  readonly tombstones = new Map<string, number>();
  readonly purgeable = new Map<string, number>();
  /** The sequence of the compaction message, or 0. */
  compactionRevision = 0;
  compacted = 0;
  #expectedKeys = 0;

  /** Keys beyond those that the messages say there are. Negative if some are missing. */
  get surplus(): number {
    return this.entries.size + this.tombstones.size - this.#expectedKeys;
  }

  /** The subjects that were read from the stream, and are not known to be purged. */
  get subjectCount(): number {
    const { entries, tombstones, purgeable, compactionRevision } = this;
    return entries.size + tombstones.size + purgeable.size + Number(compactionRevision > 0);
  }

  /** The `keys` of a message for this key. */
  keysWith(key: string, compacted: number): number {
    const { entries, tombstones } = this;
    if (key !== COMPACTION)
      return entries.size + tombstones.size + Number(!entries.has(key) && !tombstones.has(key));
    return entries.size + [...tombstones.values()].filter((own) => own > compacted).length;
  }

  /** Returns the change for the watchers, if there is one. */
  apply(message: MetaMessage, revision: number): MetaChange | undefined {
    const { key, value, keys = 0, compacted = 0 } = message;
    if (compacted > this.compacted) this.#noteCompaction(compacted);
    if (compacted === this.compacted) this.#expectedKeys = Math.max(this.#expectedKeys, keys);
    if (key === COMPACTION) {
      this.compactionRevision = revision;
      return undefined;
    }
    this.purgeable.delete(key);
    if (value) {
      this.entries.set(key, { key, value, revision });
      this.tombstones.delete(key);
    } else {
      this.entries.delete(key);
      this.tombstones.set(key, revision);
    }
    return { key, value, revision };
  }

  #noteCompaction(compacted: number): void {
    this.compacted = compacted;
    this.#expectedKeys = 0;
    for (const [key, sequence] of this.tombstones) {
      if (sequence > compacted) continue;
      this.tombstones.delete(key);
      this.purgeable.set(key, sequence);
    }
  }
}
