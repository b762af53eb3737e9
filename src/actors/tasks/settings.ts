import type { WebhookPostDependencies } from '../../security/webhook-post.js';

/** A number is a hard limit. The default limit does not remove what has not been delivered yet. */
export type TimeLimit = number | 'default';

const DAY_MS = 24 * 3_600_000;
/** How long each default limit is, once it runs. */
export const DEFAULT_LIMITS_MS = {
  deadlineMs: DAY_MS,
  retentionMs: DAY_MS,
  sessionIdleMs: 300_000,
};

export function lengthOf<Name extends keyof typeof DEFAULT_LIMITS_MS>(
  limits: Readonly<Record<Name, TimeLimit>>,
  name: Name,
): number {
  const limit: TimeLimit = limits[name];
  return limit === 'default' ? DEFAULT_LIMITS_MS[name] : limit;
}

/** Callers who never ask for a result would otherwise fill the disk with tasks that no list shows. */
export const UNREAD_RESULT_MS = 30 * DAY_MS;

/** An actor that keeps unread data checks this often whether a hard limit has been set since. */
export const UNREAD_CHECK_MS = 7 * DAY_MS;

/** docs/configuration.md describes each. Plain data: it is sent to each worker. */
export interface TaskSettings {
  readonly leaseMs: number;
  readonly deadlineMs: TimeLimit;
  readonly retentionMs: TimeLimit;
  readonly pushRetryMs: number;
  readonly maxDispatches: number;
  readonly maxBytes: number;
  readonly maxOpen: number;
  readonly sessionIdleMs: TimeLimit;
}

export const DEFAULT_TASK_SETTINGS: TaskSettings = {
  leaseMs: 30_000,
  deadlineMs: 'default',
  retentionMs: 'default',
  pushRetryMs: 30 * DAY_MS,
  maxDispatches: 6,
  // A whole task is one event of a stream, and A2A's JavaScript client takes none above 4 MiB.
  maxBytes: 3 * 1024 * 1024,
  maxOpen: 200_000,
  sessionIdleMs: 'default',
};

export interface TaskDependencies extends WebhookPostDependencies {
  readonly settings: TaskSettings;
}
