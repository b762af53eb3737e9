import { type MeshError } from '../../model/errors.js';
import { traceIdOf } from '../../model/trace.js';
import type { Access, Operation, Presented, Claims } from './context.js';

export const OUTCOMES = ['ALLOWED', 'DENIED', 'QUOTA_EXCEEDED'] as const;
export type AuditOutcome = (typeof OUTCOMES)[number];

/** Names come from callers, and may be checked only later. */
const NAME_LENGTH_MAX = 300;

/** One decision of the gate. It never holds a credential or an event. */
export interface AuditRecord {
  readonly time: string;
  readonly outcome: AuditOutcome;
  /** Absent, like the tenant and the principal, if the caller could not be identified. */
  readonly operation?: Operation;
  readonly action: string;
  readonly tenant?: string;
  readonly principal?: string;
  readonly topic?: string;
  readonly clientId?: string;
  readonly target?: string;
  readonly events?: number;
  readonly source: string;
  readonly remoteAddress?: string;
  readonly traceId?: string;
  readonly reason?: string;
}

/** Nobody waits for it, and its failure fails no request. */
export interface AuditSink {
  record(record: AuditRecord): unknown;
}

export interface Decision {
  readonly presented: Presented;
  readonly claims?: Claims;
  readonly access: Partial<Access> & Pick<Access, 'action'>;
  readonly refusal?: MeshError;
}

export function outcomeOf({ refusal }: Decision): AuditOutcome {
  if (!refusal) return 'ALLOWED';
  return refusal.status === 429 ? 'QUOTA_EXCEEDED' : 'DENIED';
}

export function toRecord(decision: Decision, atMs: number): AuditRecord {
  const { presented, claims, access, refusal } = decision;
  return {
    time: new Date(atMs).toISOString(),
    outcome: outcomeOf(decision),
    operation: access.operation,
    action: access.action,
    tenant: claims?.tenant,
    principal: claims?.principal,
    topic: access.topic?.slice(0, NAME_LENGTH_MAX),
    clientId: access.clientId?.slice(0, NAME_LENGTH_MAX),
    target: access.target?.slice(0, NAME_LENGTH_MAX),
    events: access.events?.length,
    source: presented.source,
    remoteAddress: presented.remoteAddress,
    traceId: presented.trace ? traceIdOf(presented.trace) : undefined,
    reason: refusal?.message,
  };
}
