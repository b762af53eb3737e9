import { hash } from 'node:crypto';
import { TaskNotFoundError } from '@a2a-js/sdk/errors';
import type { PushConfig } from '../../model/agents/task.js';
import { validFields } from '../../model/validate.js';
import type { A2aCall } from './call.js';
import { createPushRequest, listPushRequest, type PushRequest, pushRequest } from './requests.js';

/** A missing id is made from the URL, so that naming a receiver again does not double its posts. */
export function toPushConfig({ version }: A2aCall, given: PushRequest): PushConfig {
  const { id = hash('sha256', given.url).slice(0, 16) } = given;
  return { ...given, id, isV03: version === '0.3' };
}

function show(taskId: string, { id, url, token, authentication }: PushConfig) {
  return { id, taskId, url, token, authentication };
}

export async function createPushConfig(call: A2aCall, params: unknown) {
  const { mesh, context, agent } = call;
  const { taskId, ...given } = validFields(createPushRequest, params);
  const config = toPushConfig(call, given);
  await mesh.tasks.setPushConfig(context, { id: taskId, agent }, config);
  return show(taskId, config);
}

export async function getPushConfig({ mesh, context, agent }: A2aCall, params: unknown) {
  const { taskId, id } = validFields(pushRequest, params);
  const configs = await mesh.tasks.pushConfigs(context, { id: taskId, agent });
  const config = configs.find((each) => each.id === id);
  if (!config) throw noSuchConfig();
  return show(taskId, config);
}

export async function listPushConfigs({ mesh, context, agent }: A2aCall, params: unknown) {
  const { taskId, pageSize, pageToken = '' } = validFields(listPushRequest, params);
  const rest = (await mesh.tasks.pushConfigs(context, { id: taskId, agent }))
    .filter(({ id }) => id > pageToken)
    .sort((a, b) => (a.id < b.id ? -1 : 1));
  const page = rest.slice(0, pageSize || undefined);
  return {
    configs: page.map((config) => show(taskId, config)),
    nextPageToken: page.length < rest.length ? (page.at(-1)?.id ?? '') : '',
  };
}

export async function deletePushConfig({ mesh, context, agent }: A2aCall, params: unknown) {
  const { taskId, id } = validFields(pushRequest, params);
  await mesh.tasks.removePushConfig(context, { id: taskId, agent }, id);
  return {};
}

export function noSuchConfig(): Error {
  return new TaskNotFoundError('the task has no such push configuration');
}
