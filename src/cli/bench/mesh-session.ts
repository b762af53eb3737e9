import { connect, type Consumer } from '../../client/index.js';
import type { Remote } from '../api-client.js';
import { notice } from '../terminal.js';
import type { BenchEvent } from './events.js';
import type { Session } from './session.js';

export interface Member {
  readonly topic: string;
  readonly group: string;
  readonly clientId: string;
  readonly filters?: { readonly suffix: Record<string, string> }[];
}

/** Resolves to the subscription's path under /admin. */
export async function subscribe(remote: Remote, member: Member): Promise<string> {
  const call = { method: 'POST', body: member } as const;
  const answer = await remote.json<{ subscriptionId: string }>('/events/subscribe', call);
  return `/admin/subscriptions/${answer.subscriptionId}`;
}

export async function backlogOf(remote: Remote, subscription: string): Promise<number> {
  return (await remote.json<{ backlog: number }>(subscription)).backlog;
}

export function connectTo(url: string, token?: string) {
  return connect({ url, token, onError: ({ message }) => notice(message) });
}

/** One topic and one consumer, through the client. `remote` has the admin token. */
export async function openMeshSession(url: string, remote: Remote, topic: string, token?: string) {
  const member = { topic, group: 'bench', clientId: topic };
  const subscription = await subscribe(remote, member);
  const mesh = connectTo(url, token);
  let consumer: Consumer | undefined;
  const session: Session = {
    copies: 1,
    publish: (events) => mesh.publishBatch(topic, events),
    async consume(maxInFlight, onEvent) {
      const options = { ...member, maxInFlight, update: true };
      consumer = await mesh.consume(options, (event) => onEvent(event as BenchEvent, 0));
    },
    finish: async () => consumer?.stop(),
    backlog: () => backlogOf(remote, subscription),
    close: () => mesh.close(),
  };
  return { session, subscription };
}
