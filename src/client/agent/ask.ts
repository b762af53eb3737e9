import { ignore } from '../../lib/async.js';
import { toJson } from '../../lib/json/numbers.js';
import { toText } from '../../model/agents/a2a.js';
import { requestJson, sendRequest } from '../http.js';
import type { ClientSettings } from '../settings.js';

const WAIT_MS = 20_000;

interface TaskSnapshot {
  readonly taskId: string;
  readonly state: string;
  readonly data?: unknown;
}

export interface Question {
  readonly targetAgent: string;
  readonly message: unknown;
  readonly contextId: string;
  readonly parentTaskId: string;
}

/** Resolves to another agent's answer. Unless its task completes, that is cancelled and this rejects. */
export async function ask(
  settings: ClientSettings,
  question: Question,
  signal: AbortSignal,
): Promise<unknown> {
  const { clock } = settings;
  const body = toJson({ ...question, messageId: clock.randomId() + clock.randomId() });
  let task = await requestJson<TaskSnapshot>(settings, { path: '/a2a/tasks', body, signal });
  const path = `/a2a/tasks/${task.taskId}`;
  const waiting = {
    method: 'GET',
    path: `${path}/wait?timeout=${WAIT_MS}`,
    isLongPoll: true,
    retryForMs: WAIT_MS + settings.retryForMs,
    signal,
  } as const;
  try {
    do task = await requestJson(settings, waiting);
    while (task.state === 'SUBMITTED' || task.state === 'WORKING');
    if (task.state === 'COMPLETED') return task.data;
    const cause = task.data === undefined ? '' : `: ${toText(task.data)}`;
    throw new Error(`the task for ${question.targetAgent} is ${task.state}${cause}`);
  } catch (error) {
    // It may have ended already, and otherwise ends at its deadline.
    sendRequest(settings, { method: 'DELETE', path, retryForMs: WAIT_MS }).catch(ignore);
    throw error;
  }
}
