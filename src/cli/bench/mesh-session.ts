import { connect, type Consumer } from '../../client/index.js';
import type { ApiClient } from '../api-client.js';
import { notice } from '../terminal.js';
import type { BenchEvent } from './events.js';
import type { BenchSession } from './session.js';

export interface GroupMember {
  readonly topic: string;
  readonly group: string;
  readonly clientId: string;
  readonly filters?: { readonly suffix: Record<string, string> }[];
}

/** Resolves to the subscription's path under /admin. */
export async function subscribe(api: ApiClient, member: GroupMember): Promise<string> {
  const call = { method: 'POST', body: member } as const;
  const answer = await api.json<{ subscriptionId: string }>('/events/subscribe', call);
  return `/admin/subscriptions/${answer.subscriptionId}`;
}

export async function backlogOf(api: ApiClient, subscription: string): Promise<number> {
  return (await api.json<{ backlog: number }>(subscription)).backlog;
}

export function connectTo(url: string, token?: string) {
  return connect({ url, token, onError: ({ message }) => notice(message) });
}

/** One topic and one consumer, through the client. `api` has the admin token. */
export async function openMeshSession(url: string, api: ApiClient, topic: string, token?: string) {
  const member = { topic, group: 'bench', clientId: topic };
  const subscription = await subscribe(api, member);
  const mesh = connectTo(url, token);
  let consumer: Consumer | undefined;
  const session: BenchSession = {
    copies: 1,
    publish: (events) => mesh.publishBatch(topic, events),
    async consume(maxInFlight, onEvent) {
      const options = { ...member, maxInFlight, update: true };
      consumer = await mesh.consume(options, (event) => onEvent(event as BenchEvent, 0));
    },
    finish: async () => consumer?.stop(),
    backlog: () => backlogOf(api, subscription),
    close: () => mesh.close(),
  };
  return { session, subscription, mesh };
}
