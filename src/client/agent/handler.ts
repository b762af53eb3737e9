import type { Work } from '../../agents/task-runner.js';
import { type Message, partOf, textOf } from '../../model/agents/a2a.js';
import { plainChange } from '../../model/agents/plain.js';
import type { Assignment, Change, ReplyState } from '../../model/agents/task.js';
import type { ClientSettings } from '../settings.js';
import { ask } from './ask.js';

/** One turn of a task, as a handler sees it. */
export interface AgentTask {
  readonly id: string;
  readonly contextId: string;
  /** The first is 1. */
  readonly turn: number;
  /** The text parts of the caller's message, joined. */
  readonly text: string;
  /** Its first data part, if it has one. */
  readonly data: unknown;
  readonly message: Message;
  /** The messages so far, this one included. */
  readonly history: readonly Message[];
  /** Aborts when the task is cancelled or has gone to another instance. */
  readonly signal: AbortSignal;
  /** Sends another agent a task in the same context, and resolves to its answer. */
  ask(agent: string, message: unknown): Promise<unknown>;
}

/** What it returns, or yields piece by piece, is the answer: text, or any JSON. Throwing fails the task. */
export type Handler = (task: AgentTask) => unknown;

class StatusUpdate {
  readonly state: ReplyState;
  readonly content: unknown;

  constructor(state: ReplyState, content: unknown) {
    this.state = state;
    this.content = content;
  }
}

/** Yield it to say how the work is going. It is no part of the answer. */
export const progress = (content: unknown): object => new StatusUpdate('working', content);
/** Return it to end the turn with a question. The caller's answer begins the next. */
export const askForInput = (question: unknown): object =>
  new StatusUpdate('input-required', question);
/** Return it to reject the task. */
export const refuse = (reason: unknown): object => new StatusUpdate('rejected', reason);

export function handlerWork(handler: Handler, settings: ClientSettings): Work {
  return {
    opening: [{ state: 'working' }],
    async *run(assignment, signal) {
      // The id is the same after a lease has expired, so the new answer replaces the unfinished one.
      const artifactId = `answer-${assignment.turn}`;
      let append = false;
      const changeOf = (given: unknown, isLast: boolean): Change => {
        if (given instanceof StatusUpdate) {
          const part = given.content === undefined ? undefined : partOf(given.content);
          return plainChange(given.state, part, { epoch: 0, messageId: settings.clock.randomId() });
        }
        const chunk = { artifact: { artifactId, parts: [partOf(given)] }, append };
        append = true;
        return isLast ? { ...chunk, lastChunk: true, state: 'completed' } : chunk;
      };

      let result = await handler(taskOf(assignment, signal, settings));
      if (isGenerator(result)) result = yield* chunksOf(result, (chunk) => changeOf(chunk, false));
      if (result !== undefined && result !== null) yield changeOf(result, true);
    },
  };
}

function isGenerator(value: unknown): value is AsyncIterable<unknown> | Generator {
  if (typeof value !== 'object' || value === null) return false;
  return Symbol.asyncIterator in value || (Symbol.iterator in value && 'next' in value);
}

/** Unlike a plain loop, it keeps what the generator returns. */
async function* chunksOf(
  source: AsyncIterable<unknown> | Generator,
  changeOf: (chunk: unknown) => Change,
) {
  let returned: unknown;
  const chunks = (async function* () {
    returned = yield* source;
  })();
  for await (const chunk of chunks)
    if (chunk !== undefined && chunk !== null) yield changeOf(chunk);
  return returned;
}

function taskOf(
  { task, turn, request }: Assignment,
  signal: AbortSignal,
  settings: ClientSettings,
): AgentTask {
  const { id, contextId, history } = task;
  const { message } = request;
  return {
    ...{ id, contextId, turn, message, history, signal },
    text: textOf(message.parts),
    data: message.parts.find(({ data }) => data !== undefined)?.data,
    ask: (targetAgent, message) =>
      ask(settings, { targetAgent, message, contextId, parentTaskId: id }, signal),
  };
}
