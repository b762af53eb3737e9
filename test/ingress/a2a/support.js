import { randomUUID } from 'node:crypto';
import * as sdk from '@a2a-js/sdk';
import { ClientFactory, ClientFactoryOptions } from '@a2a-js/sdk/client';
import { ClientFactory as ClientFactoryV03 } from 'a2a-sdk-v03/client';

export const BINDINGS = ['JSONRPC', 'HTTP+JSON'];

export const pathOf = (agent) => `/a2a/agents/${agent}/`;

/** A message of 1.0, in its wire form. */
export const message = (text, fields) => ({
  messageId: randomUUID(),
  role: 'ROLE_USER',
  parts: [{ text }],
  ...fields,
});

export const messageV03 = (text, fields) => ({
  kind: 'message',
  messageId: randomUUID(),
  role: 'user',
  parts: [{ kind: 'text', text }],
  ...fields,
});

/** The stock 1.x client, which here takes and gives wire JSON by the SDK's own codecs. */
export async function stockClient({ url }, agent, binding = 'JSONRPC') {
  const options = ClientFactoryOptions.createFrom(ClientFactoryOptions.default, {
    preferredTransports: [binding],
  });
  const client = await new ClientFactory(options).createFromUrl(url + pathOf(agent));
  const unary = (name, Request, Response) => async (params) => {
    const result = await client[name](Request.fromJSON(params));
    return Response?.toJSON(result);
  };
  const streaming = (name, Request) =>
    async function* (params, options) {
      for await (const event of client[name](Request.fromJSON(params), options))
        yield sdk.StreamResponse.toJSON(event);
    };
  const Config = sdk.TaskPushNotificationConfig;
  return {
    protocolName: client.transport.protocolName,
    async send(message, configuration) {
      const request = sdk.SendMessageRequest.fromJSON({ message, configuration });
      const result = await client.sendMessage(request);
      return ('messageId' in result ? sdk.Message : sdk.Task).toJSON(result);
    },
    stream: streaming('sendMessageStream', sdk.SendMessageRequest),
    subscribe: streaming('resubscribeTask', sdk.SubscribeToTaskRequest),
    get: unary('getTask', sdk.GetTaskRequest, sdk.Task),
    cancel: unary('cancelTask', sdk.CancelTaskRequest, sdk.Task),
    list: unary('listTasks', sdk.ListTasksRequest, sdk.ListTasksResponse),
    addPush: unary('createTaskPushNotificationConfig', Config, Config),
    getPush: unary(
      'getTaskPushNotificationConfig',
      sdk.GetTaskPushNotificationConfigRequest,
      Config,
    ),
    listPushes: unary(
      'listTaskPushNotificationConfig',
      sdk.ListTaskPushNotificationConfigsRequest,
      sdk.ListTaskPushNotificationConfigsResponse,
    ),
    deletePush: unary(
      'deleteTaskPushNotificationConfig',
      sdk.DeleteTaskPushNotificationConfigRequest,
    ),
  };
}

export const stockClientV03 = ({ url }, agent) =>
  new ClientFactoryV03().createFromUrl(url + pathOf(agent));

/** Resolves to the HTTP response. */
export const rpc = (api, agent, method, params, headers) =>
  api.request('POST', pathOf(agent), { jsonrpc: '2.0', id: 7, method, params }, { headers });

export async function collect(events) {
  const all = [];
  for await (const event of events) all.push(event);
  return all;
}

export const textOf = ({ parts }) => parts.map(({ text }) => text).join('');

/** An event of 1.0 in a word or two, such as `task SUBMITTED`, `WORKING` or the text of a chunk. */
export function gistOf({ task, statusUpdate, artifactUpdate }) {
  if (artifactUpdate) return textOf(artifactUpdate.artifact);
  return `${task ? 'task ' : ''}${stateOf(task ?? statusUpdate)}`;
}

export const stateOf = ({ status }) => status.state.replace('TASK_STATE_', '');

/** An executor that publishes these events, which are in their wire form. */
export const executorOf = (...events) => ({
  async execute(_, bus) {
    for (const event of events) {
      const { $case, value } = sdk.StreamResponse.fromJSON(event).payload;
      bus.publish({ kind: $case, data: value });
    }
  },
  async cancelTask() {},
});
