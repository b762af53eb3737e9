import { randomUUID } from 'node:crypto';
import { parseExactly } from '../../lib/json/numbers.js';
import type { ApiClient } from '../api-client.js';
import { followStream, parseMessages } from '../sse.js';
import { notice } from '../terminal.js';

/** An event of a task's stream. */
export interface TaskUpdate {
  readonly state: string;
  readonly data?: unknown;
  /** With one, the data is a piece of the answer, and otherwise a remark. */
  readonly artifactId?: string;
  readonly append?: boolean;
}

export const pathOf = (taskId: string): string => `/a2a/tasks/${encodeURIComponent(taskId)}`;

/** Resolves to the task's id. However often it has to be sent, it makes one task. */
export async function sendTask(api: ApiClient, fields: object): Promise<string> {
  const request = { method: 'POST', body: { ...fields, messageId: randomUUID() } } as const;
  const { taskId } = await api.withRetries(
    () => api.json<{ taskId: string }>('/a2a/tasks', request),
    (cause) => notice(`${cause}; trying again`),
  );
  return taskId;
}

/** The id of the task's latest event. */
export async function positionOf(api: ApiClient, taskId: string): Promise<string> {
  for await (const [first] of parseMessages(api.stream(`${pathOf(taskId)}/stream`)))
    if (first?.id) return first.id;
  throw new Error('the server ended the stream');
}

/** The updates after that event. Whenever the connection ends, it goes on from the last one. */
export async function* follow(
  api: ApiClient,
  taskId: string,
  lastEventId: string,
): AsyncGenerator<TaskUpdate> {
  for await (const messages of followStream(api, `${pathOf(taskId)}/stream`, {}, lastEventId))
    for (const { id, data } of messages)
      if (id !== undefined && data !== undefined) yield parseExactly(data) as TaskUpdate;
}
