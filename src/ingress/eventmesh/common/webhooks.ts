import type { Mesh, RequestContext } from '../../../mesh/index.js';
import { MeshError } from '../../../model/errors.js';
import { checkTopicName } from '../../../model/names.js';
import type { Webhook } from '../../../model/subscription.js';
import { clientIdOf } from './caller.js';
import type { SubscriptionItem } from './items.js';

/** As for any other webhook. */
const URL_LENGTH_MAX = 4096;
const PUSH_CODE = { ASYNC: '105', SYNC: '106' };

export interface GroupWebhook {
  readonly group: string;
  readonly url: string;
}

/** They are the mesh's durable webhooks, so they need no heartbeat and outlast a restart. */
export async function subscribeWebhook(
  mesh: Mesh,
  context: RequestContext,
  { group, url }: GroupWebhook,
  items: readonly SubscriptionItem[],
  form?: Pick<Webhook, 'format' | 'secrets'>,
): Promise<void> {
  if (url.length > URL_LENGTH_MAX)
    throw new MeshError('INVALID_REQUEST', `url is longer than ${URL_LENGTH_MAX} characters`);
  for (const { topic } of items) checkTopicName(topic);
  for (const { topic, mode, type } of items) {
    const own = form ?? { format: 'eventmesh-form', headers: { code: PUSH_CODE[type] } };
    await mesh.subscribing.subscribe(context, {
      clientId: clientIdOf(context, group, topic, url),
      topic,
      group,
      mode: mode === 'CLUSTERING' ? 'LOAD_BALANCE' : 'BROADCAST',
      update: true,
      options: { webhook: { url, ...own } },
    });
  }
}

/** Resolves to the number of topics that the URL was subscribed to. */
export async function unsubscribeWebhook(
  mesh: Mesh,
  context: RequestContext,
  { group, url }: GroupWebhook,
  topics: readonly string[],
): Promise<number> {
  let removed = 0;
  for (const topic of topics) {
    const leaving = { clientId: clientIdOf(context, group, topic, url), webhookUrl: url };
    if (await mesh.subscribing.unsubscribe(context, leaving)) removed += 1;
  }
  return removed;
}
