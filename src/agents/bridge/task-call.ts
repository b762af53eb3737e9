import { z } from 'zod';
import { deferred } from '../../lib/async.js';
import { backoffMs, type Clock, sleep } from '../../lib/clock.js';
import { messageOf } from '../../lib/errors.js';
import { idSchema } from '../../model/agents/a2a-schemas.js';
import type { AgentEvent } from '../../model/agents/from-a2a.js';
import {
  type Assignment,
  type Change,
  isFinal,
  stateOfWire,
  type TaskSummary,
} from '../../model/agents/task.js';
import { derivedIdOf } from '../../model/ids.js';
import { Unreachable } from '../../security/guarded-fetch.js';
import type { Work } from '../task-runner.js';
import { Transcript } from './transcript.js';
import type { Upstream } from './upstream.js';

/** Sends that may have arrived but got no answer. A message that crashes the server must not loop. */
const UNANSWERED_SENDS_MAX = 3;
const PAUSE_MS = 100;
const PAUSE_MS_MAX = 2000;
/** Once a task is taken away, how long its send stays open to learn the id of the task to cancel. */
const TASK_ID_WAIT_MS = 5000;

/** The task at the server. It is stored as the memo of our task. */
const serverTaskSchema = z.object({
  /** The ids are valid only at this server. */
  server: z.string(),
  taskId: idSchema,
  contextId: idSchema.optional(),
  /** The last turn that the server has accepted. */
  turn: z.int(),
});
export type ServerTask = z.infer<typeof serverTaskSchema>;

/** An agent that served the inbox before may have left a memo of its own kind. */
export function serverTaskOf(text: string | null, server: string): ServerTask | undefined {
  try {
    const task = serverTaskSchema.parse(JSON.parse(text ?? ''));
    return task.server === server ? task : undefined;
  } catch {
    return undefined;
  }
}

type CallUpdates = AsyncGenerator<Change | { memo: string }>;

/** One dispatch of a task, as the work of an A2A server. */
export class TaskCall implements Work {
  readonly opening = [];
  serverTask: ServerTask | undefined;
  /** Resolves once it has no request open, which may be after its task was taken away. */
  ended: Promise<void> = Promise.resolve();
  readonly #upstream: Upstream;
  readonly #clock: Clock;
  readonly #task: TaskSummary;
  readonly #onTaken: () => void;

  constructor(upstream: Upstream, clock: Clock, task: TaskSummary, onTaken: () => void) {
    this.#upstream = upstream;
    this.#clock = clock;
    this.#task = task;
    this.#onTaken = onTaken;
  }

  async *run(assignment: Assignment, lost: AbortSignal): CallUpdates {
    this.#onTaken();
    const ending = deferred();
    this.ended = ending.promise;
    this.serverTask = serverTaskOf(assignment.memo, this.#upstream.id);
    const transcript = new Transcript(assignment.task, () => this.#clock.randomId());
    const requests = new AbortController();
    const hangUp = async () => {
      if (!this.serverTask) await this.#upstream.pause(TASK_ID_WAIT_MS, requests.signal);
      requests.abort();
    };
    lost.addEventListener('abort', () => void hangUp());
    try {
      if (this.serverTask?.turn === assignment.turn) yield { state: 'working', isResumed: true };
      else yield* this.#send(assignment, transcript, lost, requests.signal);
      // `workOn` stops iterating once the task is at rest, so here the answer was cut short.
      yield* this.#read(transcript, lost);
    } catch (error) {
      throw new Error(`the call to the A2A server failed: ${messageOf(error)}`, { cause: error });
    } finally {
      requests.abort();
      ending.resolve();
    }
  }

  /** While the server is down the task is held, and so uses up no dispatch. */
  async *#send(
    assignment: Assignment,
    transcript: Transcript,
    lost: AbortSignal,
    requests: AbortSignal,
  ): CallUpdates {
    const { turn } = assignment;
    for (let failures = 1, unanswered = 0; ; failures++) {
      const client = await this.#upstream.whenUp(lost);
      try {
        for await (const event of client.send(this.#requestOf(assignment), requests)) {
          const isFirst = this.serverTask?.turn !== turn;
          const mayBeOld = isFirst && this.serverTask !== undefined;
          const ids = isFirst && idsOf(event);
          if (ids) {
            this.serverTask = serverTaskSchema.parse({ server: this.#upstream.id, ...ids, turn });
            yield { memo: JSON.stringify(this.serverTask) };
          }
          yield* transcript.add(mayBeOld ? withoutOldQuestion(event) : event);
        }
        if (this.serverTask?.turn === turn) return;
        throw new Error('its answer had neither a task nor a message');
      } catch (error) {
        if (!(error instanceof Unreachable) || lost.aborted) throw error;
        if (this.serverTask?.turn === turn) return;
        if (error.mayHaveArrived && ++unanswered >= UNANSWERED_SENDS_MAX) throw error;
        this.#upstream.noteOutage(error.message);
        await sleep(this.#clock, backoffMs(failures, PAUSE_MS, PAUSE_MS_MAX), lost);
      }
    }
  }

  /** It reads rather than subscribes: a subscription's first chunks may overlap its snapshot, or leave a gap. */
  async *#read(transcript: Transcript, lost: AbortSignal): CallUpdates {
    for (let quiet = 1; this.serverTask; quiet++) {
      const client = await this.#upstream.whenUp(lost);
      try {
        const changes = transcript.add(await client.read(this.serverTask.taskId, lost));
        if (changes.length > 0) quiet = 1;
        yield* changes;
      } catch (error) {
        if (!(error instanceof Unreachable) || lost.aborted) throw error;
        this.#upstream.noteOutage(error.message);
      }
      await sleep(this.#clock, backoffMs(quiet, PAUSE_MS, PAUSE_MS_MAX), lost);
    }
  }

  /** The server sees one client, so it gets no id by which a caller could reach another's work. */
  #requestOf({ request, turn }: Assignment): object {
    const { id, caller, contextId } = this.#task;
    const { message, metadata, acceptedOutputModes } = request;
    const ids = {
      messageId: `${id}.${turn}`,
      taskId: this.serverTask?.taskId,
      contextId: this.serverTask?.contextId ?? derivedIdOf([this.#upstream.id, caller, contextId]),
      referenceTaskIds: undefined,
    };
    return { message: { ...message, ...ids }, metadata, configuration: { acceptedOutputModes } };
  }
}

function idsOf({ task, statusUpdate, artifactUpdate }: AgentEvent) {
  const about = (task ?? statusUpdate ?? artifactUpdate) as Record<string, unknown> | undefined;
  return about && { taskId: about.id ?? about.taskId, contextId: about.contextId };
}

/** A later turn may open with the task as it was, still asking. If it asks anew, a read will say so. */
function withoutOldQuestion(event: AgentEvent): AgentEvent {
  const state = stateOfWire(event.task?.status?.state ?? '');
  return state && !isFinal(state) ? { task: { ...event.task, status: undefined } } : event;
}
