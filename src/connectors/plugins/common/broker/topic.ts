import type {
  BrokerClaim,
  BrokerExtent,
  BrokerPage,
  NewRecord,
} from '../../../../storage/ports/index.js';

// What the kafka and rocketmq plugins need of a topic. It is somebody else's, so unlike a `Broker`
// nothing here can create, trim, delete or fence.

export interface ReadablePartition {
  /** It stays the same when other partitions are added or are unavailable. */
  readonly name: string;
  readonly number: number;
  extent(): Promise<BrokerExtent>;
  /** Resolves to the end offset once it is past the given one, or after the wait. */
  watch(endOffset: number, waitMs: number): Promise<number>;
  read(offset: number, maxBytes: number): Promise<BrokerPage>;
}

export interface ReadableTopic {
  readonly name: string;
  /** A topic that is created again has the same `id`, so only its records show the change. */
  readonly reusesIds?: boolean;
  /** The current partitions. `id` tells the topic from others, if possible also of the same name. */
  describe(): Promise<{ id: string; partitions: ReadablePartition[] }>;
  close(): void | Promise<void>;
}

export interface WritablePartition extends Omit<BrokerClaim, 'writer'> {
  /** Resolves once the records are durable, in their order. */
  append(records: readonly NewRecord[]): Promise<unknown>;
}

export interface WritableTopic {
  /** The current partitions, of which there is at least one. */
  describe(): Promise<WritablePartition[]>;
  /** Not negative. It picks the key's partition. */
  hash(key: Buffer): number;
  close(): void | Promise<void>;
}
