import { sum } from '../../lib/collections.js';
import { isAtRest, isFinal, type TaskState, type TaskSummary } from '../../model/agents/task.js';
import { MeshError } from '../../model/errors.js';
import type { Trace } from '../../model/trace.js';
import type { CallerMessage, Holder, PackedChange, Reply } from './protocol.js';
import { DEFAULT_LIMITS_MS, lengthOf, type TaskSettings, UNREAD_RESULT_MS } from './settings.js';

// What may happen to a task. These are plain functions of its record and the time.

/** A task that is at work sees its lease run out at once. This much later, the mesh has been away. */
const AWAY_MS = 2000;
/** What an agent then gets to be heard again, since it could not have renewed its lease. */
const RETURN_GRACE_MS = 5000;
/** What an update takes besides its content. This also bounds the number of updates. */
const UPDATE_OVERHEAD_BYTES = 128;
/** Room beyond the limit for an update that ends a task, so that a full one can still end. */
const LAST_WORDS_BYTES = 4096;

export interface TaskRecord extends TaskSummary {
  readonly epoch: number;
  /** Of the present turn. */
  readonly dispatches: number;
  readonly leaseMs: number;
  /** Null while the dispatch waits in the inbox, and while the task is at rest. */
  readonly leaseUntilMs: number | null;
  readonly instance: string | null;
  readonly deadlineAtMs: number;
  /** Nobody chose the deadline, so it does not count the wait for an agent. */
  readonly hasDefaultDeadline: boolean;
  readonly bytes: number;
  readonly trace: Trace | null;
  readonly memo: string | null;
}

export interface Step {
  readonly record: TaskRecord;
  readonly changes: readonly PackedChange[];
  /** The record and the changes share one time, since a list filters by the time that a task shows. */
  readonly atMs: number;
  /** Why the task goes to its agent's inbox, if it does. */
  readonly dispatch?: 'turn' | 'lease';
  readonly hasExpired?: boolean;
}

export interface Moment {
  readonly nowMs: number;
  readonly settings: TaskSettings;
}

export function begin(id: string, send: CallerMessage, moment: Moment): Step {
  const { agent, caller, contextId, parentTaskId } = send;
  const blank = { epoch: 0, bytes: 0, memo: null, createdAtMs: moment.nowMs };
  // A task that was given no context is the first of its own.
  const identity = { id, agent, caller, contextId: contextId ?? id, parentTaskId };
  return turn({ ...blank, ...identity }, send, moment);
}

export function nextTurn(record: TaskRecord, send: CallerMessage, moment: Moment): Step {
  if (send.contextId !== null && send.contextId !== record.contextId)
    throw new MeshError('INVALID_REQUEST', 'contextId is not that of the task');
  if (isFinal(record.state)) throw finished(record);
  return turn(record, send, moment);
}

export function answer(record: TaskRecord, reply: Reply, moment: Moment): Step {
  const refusal = refusalOf(record, reply);
  if (refusal) throw refusal;
  const { changes } = reply;
  if (changes.slice(0, -1).some(({ state }) => state && isFinal(state)))
    throw new MeshError('INVALID_REQUEST', 'no update can follow the one that ends the task');
  const step = applied(record, changes, moment);
  const next = step.record;
  checkSize(next, moment, isFinal(next.state) ? LAST_WORDS_BYTES : 0);
  const leaseUntilMs = isAtRest(next.state) ? null : moment.nowMs + record.leaseMs;
  const instance = record.instance ?? reply.instance;
  return { ...step, record: { ...next, leaseUntilMs, instance, memo: reply.memo ?? record.memo } };
}

/** Why this holder may not write, if it may not. */
export function refusalOf(record: TaskRecord, { epoch, instance }: Holder): MeshError | undefined {
  if (epoch !== record.epoch) return stale(record, epoch);
  if (isFinal(record.state)) return finished(record);
  if (instance !== null && (record.instance ?? instance) !== instance)
    return new MeshError('TASK_STALE', 'another instance holds the task; stop working on it');
  return undefined;
}

export function checkEpoch(record: TaskRecord, { epoch }: Holder): void {
  if (epoch !== record.epoch) throw stale(record, epoch);
}

/** The lease starts when the dispatch leaves the inbox, so that waiting there costs nothing. */
export function delivered(record: TaskRecord, epoch: number, moment: Moment): Step | undefined {
  if (epoch !== record.epoch || record.state !== 'submitted') return undefined;
  const { nowMs } = moment;
  const deadlineAtMs = record.hasDefaultDeadline
    ? nowMs + DEFAULT_LIMITS_MS.deadlineMs
    : record.deadlineAtMs;
  return applied({ ...record, deadlineAtMs, leaseUntilMs: nowMs + record.leaseMs }, [], moment);
}

export function cancel(record: TaskRecord, moment: Moment): Step | undefined {
  if (record.state === 'canceled') return undefined;
  if (isFinal(record.state)) throw finished(record);
  return end(record, { state: 'canceled', json: '{}' }, moment);
}

/** Applies the passing of time. */
export function advance(record: TaskRecord, moment: Moment): Step | undefined {
  const { nowMs, settings } = moment;
  const { leaseUntilMs, dispatches } = record;
  if (isFinal(record.state)) return undefined;
  if (nowMs >= record.deadlineAtMs) {
    const waits =
      record.hasDefaultDeadline && record.state === 'submitted' && leaseUntilMs === null;
    return waits ? waitOn(record, moment) : fail(record, 'the deadline has passed', moment);
  }
  if (leaseUntilMs === null || nowMs < leaseUntilMs) return undefined;
  if (nowMs - leaseUntilMs > AWAY_MS) {
    const extended = nowMs + Math.min(record.leaseMs, RETURN_GRACE_MS);
    return applied({ ...record, leaseUntilMs: extended }, [], moment);
  }
  if (dispatches >= settings.maxDispatches)
    return fail(record, `its agent let the lease run out ${dispatches} times`, moment);
  return dispatchAgain({ ...record, dispatches: dispatches + 1 }, moment);
}

export function release(record: TaskRecord, holder: Holder, moment: Moment): Step | undefined {
  if (refusalOf(record, holder) || isAtRest(record.state)) return undefined;
  return dispatchAgain(record, moment);
}

/**
 * The dispatch is repeated in the same epoch, in case a seek or a retention limit has removed it.
 * Each wait is as long as the task is old, so that the copies stay few.
 */
function waitOn(record: TaskRecord, moment: Moment): Step {
  const { nowMs } = moment;
  const deadlineAtMs = nowMs + Math.max(DEFAULT_LIMITS_MS.deadlineMs, nowMs - record.createdAtMs);
  const changes = [{ state: 'submitted', json: '{}' } as const];
  return { ...applied({ ...record, deadlineAtMs }, changes, moment), dispatch: 'turn' };
}

function dispatchAgain(record: TaskRecord, moment: Moment): Step {
  const changes = [{ state: 'submitted', json: '{}' } as const];
  return { ...applied(unheld(record), changes, moment), dispatch: 'lease' };
}

/** When time next has something to do with a task that has not ended. */
export function dueAtMs(record: TaskRecord): number {
  return Math.min(record.deadlineAtMs, record.leaseUntilMs ?? Infinity);
}

/** For a task that has ended. By default it waits until its caller has had the result. */
export function keptUntilMs(
  record: TaskRecord,
  { readAtMs, isPushing }: { readAtMs: number | null; isPushing: boolean },
  settings: TaskSettings,
): number {
  if (settings.retentionMs !== 'default') return record.updatedAtMs + settings.retentionMs;
  if (isPushing) return Infinity;
  return readAtMs === null
    ? record.updatedAtMs + UNREAD_RESULT_MS
    : readAtMs + DEFAULT_LIMITS_MS.retentionMs;
}

type Kept = Omit<TaskSummary, 'state' | 'updatedAtMs'> &
  Pick<TaskRecord, 'epoch' | 'bytes' | 'memo'>;

function turn(kept: Kept, { json, terms, trace }: CallerMessage, moment: Moment): Step {
  const { nowMs } = moment;
  const changes = [{ state: 'submitted', json } as const];
  const fresh = { state: 'submitted' as TaskState, updatedAtMs: nowMs, dispatches: 1, trace };
  const times = {
    leaseMs: terms.leaseMs,
    deadlineAtMs: nowMs + lengthOf(terms, 'deadlineMs'),
    hasDefaultDeadline: terms.deadlineMs === 'default',
  };
  const step = applied(unheld({ ...kept, ...fresh, ...times }), changes, moment);
  checkSize(step.record, moment, 0);
  return { ...step, dispatch: 'turn' };
}

function fail(record: TaskRecord, cause: string, moment: Moment): Step {
  const message = { messageId: `${record.id}.end`, role: 'ROLE_AGENT', parts: [{ text: cause }] };
  const change = { state: 'failed', json: JSON.stringify({ message }) } as const;
  return { ...end(record, change, moment), hasExpired: true };
}

function end(record: TaskRecord, change: PackedChange, moment: Moment): Step {
  return applied(unheld(record), [change], moment);
}

/** Whoever held the task can no longer write to it. */
function unheld(record: Omit<TaskRecord, 'leaseUntilMs' | 'instance'>): TaskRecord {
  return { ...record, epoch: record.epoch + 1, leaseUntilMs: null, instance: null };
}

function applied(record: TaskRecord, changes: readonly PackedChange[], { nowMs }: Moment): Step {
  const state = changes.findLast((change) => change.state)?.state;
  const added = sum(changes, ({ json }) => Buffer.byteLength(json) + UPDATE_OVERHEAD_BYTES);
  const next = {
    ...record,
    ...(state && { state, updatedAtMs: nowMs }),
    bytes: record.bytes + added,
  };
  return { record: next, changes, atMs: nowMs };
}

function checkSize({ bytes }: TaskRecord, { settings }: Moment, allowance: number): void {
  if (bytes <= settings.maxBytes + allowance) return;
  throw new MeshError(
    'TASK_TOO_LARGE',
    `the task would hold more than ${settings.maxBytes} bytes (runtime.tasks.maxBytes); pass large content by URL`,
  );
}

function stale(record: TaskRecord, epoch: number): MeshError {
  return new MeshError(
    'TASK_STALE',
    `taskEpoch ${epoch} is not the task's, which is ${record.epoch}; stop working on it`,
  );
}

function finished({ state }: TaskRecord): MeshError {
  return new MeshError('TASK_FINISHED', `the task has ended as ${state}`);
}
