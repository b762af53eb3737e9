import type { Identity } from '../identity.js';
import {
  type Artifact,
  contentOf,
  type Message,
  type Metadata,
  type Part,
  type StreamEvent,
  type Task,
  type TaskStatus,
} from './a2a.js';

export const TASK_STATES = [
  'submitted',
  'working',
  'input-required',
  'auth-required',
  'completed',
  'failed',
  'rejected',
  'canceled',
] as const;
export type TaskState = (typeof TASK_STATES)[number];
/** Those that an agent can put a task into. */
export type ReplyState = Exclude<TaskState, 'submitted'>;

/** Task ids are made by the mesh, in the form of UUIDs. */
export const TASK_ID = /^[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

export function isFinal(state: TaskState): boolean {
  return (
    state === 'completed' || state === 'failed' || state === 'rejected' || state === 'canceled'
  );
}

/** The task has ended, or waits for its caller. */
export function isAtRest(state: TaskState): boolean {
  return state !== 'submitted' && state !== 'working';
}

/** One step of a task. Its artifact comes before its state. */
export interface Change {
  readonly state?: TaskState;
  /** The caller's, which begins a turn, or the agent's, which goes with the state. */
  readonly message?: Message;
  readonly artifact?: Artifact;
  /** Adds to the artifact of that id, which is otherwise replaced. */
  readonly append?: boolean;
  readonly lastChunk?: boolean;
  /** The agent's message is its whole answer, and it had no use for a task. */
  readonly isDirect?: boolean;
  /** The work goes on where an earlier dispatch of this turn left it, whose artifacts still count. */
  readonly isResumed?: boolean;
  readonly metadata?: Metadata;
  /** With the caller's message. */
  readonly acceptedOutputModes?: readonly string[];
}

export interface TaskUpdate extends Change {
  /** The first is 1. */
  readonly sequence: number;
  readonly atMs: number;
  readonly epoch: number;
}

export interface TaskSummary {
  readonly id: string;
  readonly agent: string;
  /** The principal, or null for an operator. */
  readonly caller: string | null;
  readonly contextId: string;
  readonly parentTaskId: string | null;
  readonly state: TaskState;
  readonly createdAtMs: number;
  /** When a state was last set. */
  readonly updatedAtMs: number;
}

export interface TaskView extends TaskSummary {
  readonly epoch: number;
  readonly updates: readonly TaskUpdate[];
  readonly pushes?: readonly PushReport[];
}

/** How one receiver of a task's push notifications is doing. */
export interface PushReport {
  readonly id: string;
  /** Updates that it has yet to get. */
  readonly pending: number;
  /** Updates that it will not get. */
  readonly dropped: number;
  /** Why the last post failed, or else why updates were dropped. */
  readonly error?: string;
}

/** What an instance of an agent reports about a task that it holds. */
export interface AgentReply {
  readonly changes: readonly Change[];
  /** With an id, sending the reply again is harmless. */
  readonly updateId?: string;
  readonly memo?: string;
}

/** What an instance of an agent is given when it takes a task. */
export interface Assignment {
  readonly leaseMs: number;
  /** The first is 1, and each further message of the caller begins another. */
  readonly turn: number;
  /** The caller's message that began the turn, with what came with it. */
  readonly request: Pick<Change, 'metadata' | 'acceptedOutputModes'> & {
    readonly message: Message;
  };
  readonly task: Task;
  /** What an earlier holder of the task has left for later ones. */
  readonly memo: string | null;
}

export interface PushConfig {
  readonly id: string;
  readonly url: string;
  readonly token?: string;
  readonly authentication?: { readonly scheme: string; readonly credentials?: string };
  /** It was made over A2A 0.3, whose receivers expect the whole task in that form. */
  readonly isV03?: boolean;
  /** Who set it. Posts are made only while this principal may use the agent. Absent for an operator. */
  readonly setBy?: Identity | null;
}

export function withUpdates(view: TaskView, updates: readonly TaskUpdate[]): TaskView {
  const { state = view.state, atMs = view.updatedAtMs } =
    updates.findLast((each) => each.state) ?? {};
  const { epoch } = updates.at(-1) ?? view;
  return { ...view, state, epoch, updatedAtMs: atMs, updates: view.updates.concat(updates) };
}

/** `input-required` gives `TASK_STATE_INPUT_REQUIRED`. */
export function wireStateOf(state: TaskState): string {
  return `TASK_STATE_${state.toUpperCase().replace('-', '_')}`;
}

export function stateOfWire(name: string): TaskState | undefined {
  return TASK_STATES.find((state) => wireStateOf(state) === name);
}

type Identified = Pick<TaskSummary, 'id' | 'contextId'>;

function messageIn({ id, contextId }: Identified, message: Message): Message {
  return { ...message, taskId: id, contextId };
}

function statusOf(task: Identified, { state = 'working', message, atMs }: TaskUpdate): TaskStatus {
  return {
    state: wireStateOf(state),
    ...(message?.role === 'ROLE_AGENT' && { message: messageIn(task, message) }),
    timestamp: new Date(atMs).toISOString(),
  };
}

/** A chunk for an artifact that is not there yet begins it. */
function artifactsOf(updates: readonly TaskUpdate[]): Artifact[] {
  const byId = new Map<string, Artifact & { parts: Part[] }>();
  for (const { artifact, append } of updates) {
    if (!artifact) continue;
    const before = append ? byId.get(artifact.artifactId) : undefined;
    const parts = before?.parts ?? [];
    for (const part of artifact.parts) parts.push(part);
    const metadata = before?.metadata && { metadata: { ...before.metadata, ...artifact.metadata } };
    byId.set(artifact.artifactId, { ...before, ...artifact, ...metadata, parts });
  }
  return [...byId.values()];
}

export function toTask(view: TaskView): Task {
  const { id, contextId, updates } = view;
  const ofAgent = updates.filter(({ message, state }) => state && message?.role !== 'ROLE_USER');
  const metadata = ofAgent.flatMap((update) => Object.entries(update.metadata ?? {}));
  return {
    id,
    contextId,
    status: statusOf(view, updates.findLast(({ state }) => state) as TaskUpdate),
    artifacts: artifactsOf(updates),
    history: updates.flatMap(({ message }) => (message ? messageIn(view, message) : [])),
    ...(metadata.length > 0 && { metadata: Object.fromEntries(metadata) }),
  };
}

export function toStreamEvents(task: Identified, update: TaskUpdate): StreamEvent[] {
  const { artifact, state, append = false, lastChunk = false, message } = update;
  const metadata = message?.role === 'ROLE_USER' ? undefined : update.metadata;
  const ofTask = { taskId: task.id, contextId: task.contextId, ...(metadata && { metadata }) };
  return [
    ...(artifact ? [{ artifactUpdate: { ...ofTask, artifact, append, lastChunk } }] : []),
    ...(state ? [{ statusUpdate: { ...ofTask, status: statusOf(task, update) } }] : []),
  ];
}

/** What an update says, as text or JSON. Undefined if the agent said nothing in it. */
export function contentOfUpdate({ artifact, message }: TaskUpdate): unknown {
  const parts = artifact?.parts ?? (message?.role === 'ROLE_AGENT' ? message.parts : undefined);
  return parts && contentOf(parts);
}

/** The artifacts of the last dispatch, or else what a completed task's agent said at the end. */
export function outputPartsOf({ updates, state }: TaskView): readonly Part[] {
  const resumedAt = updates.findLastIndex(({ isResumed }) => isResumed);
  const begun = updates.findLastIndex(
    (update, at) => update.state === 'submitted' && (at > resumedAt || update.message),
  );
  const touched = new Set(updates.slice(begun).map(({ artifact }) => artifact?.artifactId));
  const parts = artifactsOf(updates).flatMap((each) =>
    touched.has(each.artifactId) ? each.parts : [],
  );
  if (parts.length > 0 || state !== 'completed') return parts;
  return updates.at(-1)?.message?.parts ?? [];
}

export function outputOf(view: TaskView): unknown {
  const parts = outputPartsOf(view);
  return parts.length > 0 ? contentOf(parts) : undefined;
}

/** What goes with the present state, such as the agent's question or the cause of a failure. */
export function remarkOf({ updates }: TaskView): unknown {
  const message = updates.findLast(({ state }) => state)?.message;
  return message?.role === 'ROLE_AGENT' ? contentOf(message.parts) : undefined;
}
