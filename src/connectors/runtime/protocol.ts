import type { LogFields, LogLevel } from '../../lib/logger.js';
import type { Definition, Direction } from '../../model/connectors/definition.js';

// Between a connector's thread and its supervisor.

/** How often a thread shows that it is not stuck. */
export const TICK_MS = 250;

/** How to reach the mesh. */
export interface MeshAddress {
  readonly url: readonly string[];
  readonly token: string | undefined;
}

export interface ThreadData {
  readonly definition: Definition;
  readonly generation: number;
  /** It came over the API, so its files must be within `folder`. */
  readonly isSent: boolean;
  readonly folder: string | undefined;
  readonly mesh: MeshAddress;
  readonly maxBackoffMs: number;
  readonly hungAfterMs: number;
}

export interface Counts {
  sourcePublished: number;
  sinkProcessed: number;
  refused: number;
}

export type ToThread = { type: 'lease'; untilMs: number } | { type: 'stop' };

/** Secrets are already removed from their text. */
export type FromThread = ThreadReport | { type: 'crashed'; message: string };

export type ThreadReport =
  | { type: 'tick'; since: Counts; lag: number | null; offset: string | undefined }
  | { type: 'running'; direction: Direction }
  | { type: 'failed' | 'fenced'; direction: Direction; message: string }
  | { type: 'warned'; message: string }
  | { type: 'logged'; level: LogLevel; fields: LogFields; message: string };
