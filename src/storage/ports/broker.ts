import type { BrokerTopic } from '../../model/topic.js';

/** One partition of a topic that `openTopic` gave. */
export interface BrokerPlace {
  readonly topic: BrokerTopic;
  readonly partition: number;
}

export interface NewRecord {
  readonly timeMs: number;
  readonly key: Uint8Array | null;
  /** Null for a tombstone. */
  readonly value: Uint8Array | null;
  readonly headers: readonly (readonly [name: string, value: Uint8Array | null])[];
}

export interface BrokerRecord extends NewRecord {
  readonly offset: number;
}

/** The offsets that can be read. Some of them may hold no record. */
export interface BrokerExtent {
  readonly firstOffset: number;
  readonly endOffset: number;
  /** How many the topic has by now, if the broker can tell. */
  readonly partitions?: number;
}

export interface BrokerPage {
  readonly records: readonly BrokerRecord[];
  /** Where to read on. If it is the offset that was asked for, that is before `firstOffset`. */
  readonly nextOffset: number;
  readonly firstOffset: number;
}

/** The right to append to a partition, and what the partition takes. */
export interface BrokerClaim {
  readonly writer: string;
  /** Of one record's key, value and headers. */
  readonly recordBytesMax: number;
  readonly needsKeys: boolean;
  /** Past every earlier append, if some of them may not be readable yet. */
  readonly endOffset?: number;
}

export interface BrokerReceipt {
  readonly offsets: readonly number[];
  /** From here to the last of them there is no other record. Null if there may be one among them. */
  readonly aloneFrom: number | null;
}

export interface BrokerCapabilities {
  /** A claim shuts out all earlier ones. Without it, a retry may be stored twice across a hand-off. */
  readonly fences: boolean;
  /** Without it, only the broker's own retention removes records. */
  readonly trims: boolean;
}

/**
 * The logs of topics, in a system that others use too. Unlike an `EventLog` it gives the offsets
 * itself, holds a record for each event, and grows and shrinks without being asked. Whatever may
 * pass by itself fails with UNAVAILABLE.
 */
export interface Broker {
  readonly capabilities: BrokerCapabilities;

  /** Finds the topic that a tenant's name stands for, or creates it with so many partitions. */
  openTopic(
    tenant: string,
    name: string,
    partitions: number,
  ): Promise<BrokerTopic & { partitions: number }>;

  /** Deleting one that is gone is harmless. */
  deleteTopic(topic: BrokerTopic): Promise<void>;

  /** Settles the appends of earlier claims, and if it `fences`, refuses their later ones. */
  claim(place: BrokerPlace): Promise<BrokerClaim>;

  /**
   * Resolves once the records are durable, in their order. One append at a time may be under way.
   * After a failure they may or may not be stored, and the partition must be claimed again.
   */
  append(place: BrokerPlace, writer: string, records: readonly NewRecord[]): Promise<BrokerReceipt>;

  extent(place: BrokerPlace): Promise<BrokerExtent>;

  /** Resolves to the end offset once it is past the given one, or after the wait. */
  watch(place: BrokerPlace, endOffset: number, waitMs: number): Promise<number>;

  /** Committed records from an offset that is before the end, for about so many bytes. */
  read(place: BrokerPlace, offset: number, maxBytes: number): Promise<BrokerPage>;

  /** The first record of that time or later, if there is one. */
  seek(place: BrokerPlace, timeMs: number): Promise<Pick<BrokerRecord, 'offset' | 'timeMs'> | null>;

  /** Only if it `trims`. */
  trim(place: BrokerPlace, beforeOffset: number): Promise<void>;

  close(): Promise<void>;
}
