import type { Logger } from '../../../lib/logger.js';
import type { Mesh } from '../../../mesh/index.js';
import { MeshError, toErrorBody } from '../../../model/errors.js';
import { logIfBug } from '../../failures.js';
import type { ReceiveBudget } from '../../receive-budget.js';
import type { UnauthenticatedConnections } from '../../unauthenticated.js';

export interface AdapterTimeouts {
  /** For a TCP client to finish its hello, and for a silent gRPC call to say who it is. */
  readonly helloMs: number;
  /** For a TCP client that holds no push to send anything, and for a gRPC connection to make a call. */
  readonly idleMs: number;
  /** For a consumer to ack the oldest of its pushes. */
  readonly workMs: number;
}

export interface AdapterDependencies {
  readonly mesh: Mesh;
  readonly receiveBudget: ReceiveBudget;
  readonly unauthenticated: UnauthenticatedConnections;
  readonly timeouts: AdapterTimeouts;
  readonly logger: Logger;
}

/** The kinds of failure that EventMesh's protocols tell apart, each with its own codes. */
export type Fault = 'overload' | 'denied' | 'invalid' | 'tooLarge' | 'noReply' | 'other';

export interface AdapterFailure {
  readonly fault: Fault;
  readonly reason: string;
}

const FAULT_BY_STATUS: Partial<Record<number, Fault>> = {
  400: 'invalid',
  401: 'denied',
  403: 'denied',
  413: 'tooLarge',
  422: 'invalid',
  429: 'overload',
  501: 'invalid',
  503: 'overload',
  504: 'noReply',
};

export function faultOf(error: unknown): Fault {
  return (error instanceof MeshError ? FAULT_BY_STATUS[error.status] : undefined) ?? 'other';
}

/** A bug is logged, and its text is not shown to the client. */
export function failureOf(error: unknown, logger: Logger): AdapterFailure {
  logIfBug(logger, error, 'a request failed');
  return { fault: faultOf(error), reason: toErrorBody(error).error };
}
