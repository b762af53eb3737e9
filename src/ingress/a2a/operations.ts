import { UnsupportedOperationError } from '@a2a-js/sdk/errors';
import type { A2aCall } from './call.js';
import { createPushConfig, deletePushConfig, getPushConfig, listPushConfigs } from './pushes.js';
import { streamMessage, subscribe } from './streams.js';
import { cancelTask, getTask, listTasks, sendMessage } from './tasks.js';

export async function getExtendedCard({ mesh, context, agent }: A2aCall): Promise<never> {
  await mesh.agents.find(context, agent);
  throw new UnsupportedOperationError('the agent has no extended card');
}

/** A2A 1.0. Each validates its params, and resolves to wire JSON or to a stream's events. */
export const OPERATIONS = {
  SendMessage: sendMessage,
  SendStreamingMessage: streamMessage,
  GetTask: getTask,
  ListTasks: listTasks,
  CancelTask: cancelTask,
  SubscribeToTask: subscribe,
  CreateTaskPushNotificationConfig: createPushConfig,
  GetTaskPushNotificationConfig: getPushConfig,
  ListTaskPushNotificationConfigs: listPushConfigs,
  DeleteTaskPushNotificationConfig: deletePushConfig,
  GetExtendedAgentCard: getExtendedCard,
} satisfies Record<string, (call: A2aCall, params: unknown) => Promise<object>>;

export type OperationName = keyof typeof OPERATIONS;

export function isOperation(name: string): name is OperationName {
  return Object.hasOwn(OPERATIONS, name);
}
