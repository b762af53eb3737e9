import type { EgressClient } from '../../security/egress.js';

/** docs/configuration.md describes each. Plain data: it is sent to each worker. */
export interface TaskSettings {
  readonly leaseMs: number;
  readonly deadlineMs: number;
  readonly retentionMs: number;
  readonly maxDispatches: number;
  readonly maxBytes: number;
  readonly maxOpen: number;
  readonly sessionIdleMs: number;
}

export const DEFAULT_TASK_SETTINGS: TaskSettings = {
  leaseMs: 30_000,
  deadlineMs: 24 * 3_600_000,
  retentionMs: 24 * 3_600_000,
  maxDispatches: 6,
  // A whole task is one event of a stream, and A2A's JavaScript client takes none above 4 MiB.
  maxBytes: 3 * 1024 * 1024,
  maxOpen: 200_000,
  sessionIdleMs: 300_000,
};

export interface AgentsSetup {
  readonly settings: TaskSettings;
  readonly egress: EgressClient;
}
