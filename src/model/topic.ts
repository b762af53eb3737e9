import type { Framing } from './framing.js';

export interface TopicSettings {
  /** Fixed when the topic is created, since it decides where each key goes. */
  readonly partitions: number;
  /** Null keeps events for ever. */
  readonly retentionMs: number | null;
  /** For each partition. Null sets no limit. */
  readonly retentionBytes: number | null;
  /** Without one, data is delivered as it came. */
  readonly framing?: Framing | null;
}

export interface Topic extends TopicSettings {
  readonly tenant: string;
  readonly name: string;
  /** Tells this topic from an earlier one of the same name, whose actors may still be about. */
  readonly incarnation: string;
  readonly createdAtMs: number;
}

export const DEFAULT_TOPIC_SETTINGS: TopicSettings = {
  partitions: 4,
  retentionMs: 7 * 24 * 3_600_000,
  retentionBytes: null,
};

/** A consumer keeps a request parked at each partition that it reads. */
export const PARTITIONS_MAX = 1024;

/** A place in a log. A number is a time: the first event that was stored at or after it. */
export type Position = 'earliest' | 'latest' | number;
