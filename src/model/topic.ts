import type { Framing } from './framing.js';

export interface TopicSettings {
  /** Fixed when the topic is created, since it decides where each key goes. */
  readonly partitions: number;
  /**
   * A number is a hard limit, and null keeps events for ever. The default keeps them for
   * `DEFAULT_RETENTION_MS`, and after that for as long as they are unsettled.
   */
  readonly retentionMs: number | null | 'default';
  /** For each partition. Null sets no limit. */
  readonly retentionBytes: number | null;
  /** Without one, data is delivered as it came. */
  readonly framing?: Framing | null;
  /** For so long, one event is stored for each `source`, `id` and key, whatever its content. */
  readonly dedupe?: { readonly windowMs: number } | null;
}

/** A topic of a broker's, as the broker knows it. */
export interface BrokerTopic {
  readonly name: string;
  /** Tells it from an earlier one of that name, where the broker can. */
  readonly id: string;
  /** The mesh did not create it, and so never trims or deletes it. */
  readonly isAttached: boolean;
}

export interface Topic extends TopicSettings {
  /** Set if its events are in a broker. */
  readonly inBroker?: BrokerTopic;
  /** Set once the broker has added partitions. The mesh's keys stay on the first so many. */
  readonly keyPartitions?: number;
  readonly tenant: string;
  readonly name: string;
  /** Tells this topic from an earlier one of the same name, whose actors may still be about. */
  readonly incarnation: string;
  readonly createdAtMs: number;
}

export const DEFAULT_RETENTION_MS = 7 * 24 * 3_600_000;

export const DEDUPE_WINDOW_MS_MAX = 30 * 24 * 3_600_000;

export const DEFAULT_TOPIC_SETTINGS: TopicSettings = {
  partitions: 4,
  retentionMs: 'default',
  retentionBytes: null,
};

/** The age at which an event is removed even if nobody has read it, or Infinity. */
export function ageLimitMs({ retentionMs }: TopicSettings): number {
  return typeof retentionMs === 'number' ? retentionMs : Infinity;
}

/** A consumer keeps a request parked at each partition that it reads. */
export const PARTITIONS_MAX = 1024;

/** A place in a log. A number is a time: the first event that was stored at or after it. */
export type Position = 'earliest' | 'latest' | number;
