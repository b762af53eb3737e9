import {
  AgentCard,
  GetTaskRequest,
  ListTaskPushNotificationConfigsResponse,
  Message,
  SendMessageRequest,
  StreamResponse,
  Task,
  TaskPushNotificationConfig,
} from '@a2a-js/sdk';
import { LegacyJsonRpcTransportHandler } from '@a2a-js/sdk/compat/v0_3/server';
import { RequestMalformedError } from '@a2a-js/sdk/errors';
import { type A2ARequestHandler, ServerCallContext } from '@a2a-js/sdk/server';
import { withDataWrapped } from '../../model/agents/v03-data.js';
import { validFields } from '../../model/validate.js';
import { type A2aCall, checkVersion } from './call.js';
import { getExtendedCard } from './operations.js';
import * as pushes from './pushes.js';
import { type NumberedEvents, type NumberedEvent, streamMessage, subscribe } from './streams.js';
import { cancelTask, getTask, sendMessage } from './tasks.js';
import { V03_REQUESTS } from './v03-requests.js';

// A2A 0.3: the SDK translates, and the operations of 1.0 do the work.

/** The only part of a card that the SDK's translation reads. */
const CARD = AgentCard.fromJSON({ capabilities: { streaming: true } });

/** Runs a method of 0.3. Undefined if there is no such method. */
export function run(call: A2aCall, method: string, params: unknown): Promise<unknown> | undefined {
  const schema = V03_REQUESTS.get(method);
  return schema && translate(call, method, validFields(schema, params));
}

async function translate(call: A2aCall, method: string, params: object): Promise<unknown> {
  // A send checks the version itself, when it looks the agent up.
  if (!method.startsWith('message/'))
    checkVersion(call, await call.mesh.agents.find(call.context, call.agent));
  const handler = new V03Handler(call);
  const response = await new LegacyJsonRpcTransportHandler(handler).handle(
    { jsonrpc: '2.0', method, params },
    new ServerCallContext(),
  );
  if (Symbol.asyncIterator in response) {
    await handler.opening;
    return numberedEventsOf(response, handler);
  }
  if (!('error' in response)) return response.result;
  throw handler.failure ?? new RequestMalformedError('the params cannot be read as A2A 0.3');
}

async function* numberedEventsOf(
  responses: AsyncIterable<{ result?: unknown }>,
  handler: V03Handler,
): NumberedEvents<unknown> {
  for await (const { result } of responses) {
    const { id, isLast } = handler.lastEvent as NumberedEvent;
    // The SDK takes only an end of the task for the end of a stream.
    yield { id, event: isLast ? { ...(result as object), final: true } : result };
  }
}

const toSdkTask = (task: object) => Task.fromJSON(withDataWrapped(task));

/** For one request. It keeps what would be lost on the way through the SDK. */
class V03Handler implements A2ARequestHandler {
  /** The SDK would show the caller a bug's text, and give a refusal the status 200. */
  failure: Error | undefined;
  /** Settles when a stream's request has been accepted or refused. */
  opening: Promise<unknown> | undefined;
  /** The event that the SDK was last given, whose id it does not pass on. */
  lastEvent: NumberedEvent | undefined;
  readonly #call: A2aCall;

  constructor(call: A2aCall) {
    this.#call = call;
  }

  getAgentCard() {
    return Promise.resolve(CARD);
  }

  getAuthenticatedExtendedAgentCard() {
    return this.#do(getExtendedCard, {});
  }

  async sendMessage(request: SendMessageRequest) {
    const outcome = await this.#do(sendMessage, SendMessageRequest.toJSON(request));
    if ('task' in outcome) return toSdkTask(outcome.task);
    return Message.fromJSON(withDataWrapped(outcome.message));
  }

  sendMessageStream(request: SendMessageRequest) {
    return this.#stream(streamMessage(this.#call, SendMessageRequest.toJSON(request)));
  }

  resubscribe({ id }: { id: string }) {
    return this.#stream(subscribe(this.#call, { id }));
  }

  async getTask(request: GetTaskRequest) {
    return toSdkTask(await this.#do(getTask, GetTaskRequest.toJSON(request)));
  }

  async cancelTask({ id }: { id: string }) {
    return toSdkTask(await this.#do(cancelTask, { id }));
  }

  listTasks(): never {
    throw new Error('A2A 0.3 has no list of tasks');
  }

  async createTaskPushNotificationConfig(config: TaskPushNotificationConfig) {
    const params = TaskPushNotificationConfig.toJSON(config);
    return TaskPushNotificationConfig.fromJSON(await this.#do(pushes.createPushConfig, params));
  }

  /** In 0.3 the id may be left out. */
  async getTaskPushNotificationConfig({ taskId, id }: { taskId: string; id: string }) {
    const { configs } = await this.listTaskPushNotificationConfigs({ taskId });
    const config = configs.find((each) => id === '' || each.id === id);
    if (config) return config;
    throw (this.failure = pushes.noSuchConfig());
  }

  async listTaskPushNotificationConfigs({ taskId }: { taskId: string }) {
    const page = await this.#do(pushes.listPushConfigs, { taskId });
    return ListTaskPushNotificationConfigsResponse.fromJSON(page);
  }

  async deleteTaskPushNotificationConfig({ taskId, id }: { taskId: string; id: string }) {
    await this.#do(pushes.deletePushConfig, { taskId, id });
  }

  #do<T>(operation: (call: A2aCall, params: unknown) => Promise<T>, params: unknown): Promise<T> {
    return operation(this.#call, params).catch((error: unknown) => {
      throw (this.failure = error as Error);
    });
  }

  #stream(opening: Promise<NumberedEvents>): AsyncGenerator<StreamResponse, void, undefined> {
    this.opening = opening;
    return this.#toSdkEvents(opening);
  }

  async *#toSdkEvents(opening: Promise<NumberedEvents>) {
    for await (const lastEvent of await opening) {
      this.lastEvent = lastEvent;
      yield StreamResponse.fromJSON(withDataWrapped(lastEvent.event));
    }
  }
}
