import type { FastifyReply, FastifyRequest } from 'fastify';
import { z } from 'zod';
import { toJson } from '../../../lib/json/numbers.js';
import { GATEWAY_ID } from '../../../model/agents/agent.js';
import {
  outputOf,
  remarkOf,
  TASK_STATES,
  type TaskState,
  type TaskSummary,
  type TaskView,
} from '../../../model/agents/task.js';
import { type ErrorCode, toErrorBody } from '../../../model/errors.js';
import { noteFailure } from '../../failures.js';
import { schemaWithTag } from '../../routing.js';

// Tasks in the forms of EventMesh's gateway. Where its two dialects differ, both fields are there.

export const schemaOf = schemaWithTag('Agents');
export const taskParams = z.object({ id: z.string() });

const WORD_BY_CODE: Partial<Record<ErrorCode, string>> = {
  INVALID_REQUEST: 'bad_request',
  INVALID_NAME: 'bad_request',
  UNKNOWN_AGENT: 'bad_request',
  UNAUTHORIZED: 'unauthorized',
  FORBIDDEN: 'forbidden',
  QUOTA_EXCEEDED: 'forbidden',
  RATE_LIMITED: 'forbidden',
  TASK_NOT_FOUND: 'not_found',
  TASK_NOT_CANCELLABLE: 'not_cancellable',
  REPLY_TIMEOUT: 'timeout',
};

/** EventMesh's callers branch on a word in `error`, and find the text in `message`. */
export function answerInEventMeshForm(
  error: unknown,
  request: FastifyRequest,
  reply: FastifyReply,
  taskId?: string,
): void {
  const failure = noteFailure(error, request, reply);
  const body = toErrorBody(failure);
  const word = WORD_BY_CODE[body.code];
  const { id = taskId } = request.params as { id?: string };
  void reply
    .code(failure?.status ?? 500)
    .send(word ? { ...body, error: word, message: body.error, taskId: id } : body);
}

/** The state's own name, except that EventMesh writes `cancelled`. */
export const lowerCaseOf = (state: TaskState): string =>
  state === 'canceled' ? 'cancelled' : state;
export const upperCaseOf = (state: TaskState): string =>
  lowerCaseOf(state).toUpperCase().replace('-', '_');

export const stateName = z.string().transform((name, context) => {
  const upper = name.toUpperCase().replace('-', '_');
  const state = TASK_STATES.find(
    (each) => upperCaseOf(each) === upper || each.toUpperCase() === upper,
  );
  if (state) return state;
  context.addIssue({
    code: 'custom',
    input: name,
    message: `must be one of ${TASK_STATES.map(upperCaseOf).join(', ')}`,
  });
  return z.NEVER;
});

export const summary = z.object({
  taskId: z.string(),
  state: z.string(),
  targetAgent: z.string(),
  contextId: z.string(),
  parentTaskId: z.string().optional(),
  createdAt: z.int(),
  updatedAt: z.int(),
});

const content = z.unknown().optional();

export const snapshot = summary.extend({
  taskEpoch: z.int(),
  gatewayId: z.string(),
  output: content.meta({ description: 'The answer, or as much of it as there is' }),
  result: content,
  data: content.meta({
    description: 'What goes with the state, such as a question; else the output',
  }),
  error: z.string().optional(),
  errorMessage: z.string().optional(),
  pushNotifications: z
    .array(
      z.object({
        id: z.string(),
        pending: z.int(),
        dropped: z.int(),
        error: z.string().optional(),
      }),
    )
    .readonly()
    .optional(),
});

export function toSummary(task: TaskSummary): z.infer<typeof summary> {
  return {
    taskId: task.id,
    state: upperCaseOf(task.state),
    targetAgent: task.agent,
    contextId: task.contextId,
    parentTaskId: task.parentTaskId ?? undefined,
    createdAt: task.createdAtMs,
    updatedAt: task.updatedAtMs,
  };
}

export function toSnapshot(view: TaskView): z.infer<typeof snapshot> {
  const { state } = view;
  const output = outputOf(view);
  const remark = remarkOf(view);
  const hasFailed = state === 'failed' || state === 'rejected';
  const error = hasFailed
    ? typeof remark === 'string'
      ? remark
      : toJson(remark ?? state)
    : undefined;
  return {
    ...toSummary(view),
    taskEpoch: view.epoch,
    gatewayId: GATEWAY_ID,
    output,
    result: output,
    data: state === 'completed' ? output : (remark ?? output),
    error,
    errorMessage: error,
    pushNotifications: view.pushes,
  };
}
