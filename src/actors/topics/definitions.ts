import { withUnknownExpiry } from '../../model/identity.js';
import { DEFAULT_SUBSCRIPTION_OPTIONS, type Subscription } from '../../model/subscription.js';
import { DEFAULT_RETENTION_MS, type Topic } from '../../model/topic.js';
import { defineFormat } from '../../storage/ports/format.js';
import { scoped } from '../../storage/ports/meta-keys.js';

// How topics, subscriptions and their members are kept in the meta store.

/** A client that receives a subscription's events. */
export interface SubscriptionMember {
  readonly tenant: string;
  readonly clientId: string;
  /** The subscription's incarnation. */
  readonly subscription: string;
  /** Set if it subscribed with a webhook. */
  readonly webhookUrl?: string;
}

export const TOPICS = 'topic/';
export const SUBSCRIPTIONS = 'subscription/';
export const MEMBERS = 'member/';

export const topicFormat = defineFormat<Topic>('a topic', 3, (stored, version) => {
  // Version 1 held the default retention as a number.
  const topic = stored as Topic;
  return version === 1 && topic.retentionMs === DEFAULT_RETENTION_MS
    ? { ...topic, retentionMs: 'default' }
    : topic;
});
export const subscriptionFormat = defineFormat<Subscription>(
  'a subscription',
  3,
  (stored, version) => {
    const { webhookSetBy, options, ...rest } = stored as Subscription;
    return {
      ...rest,
      options: { ...DEFAULT_SUBSCRIPTION_OPTIONS, ...options },
      // Version 1 did not record when the token that set a webhook expires.
      webhookSetBy: version === 1 ? webhookSetBy && withUnknownExpiry(webhookSetBy) : webhookSetBy,
    };
  },
);
export const memberFormat = defineFormat<SubscriptionMember>("a subscription's member", 2);

export function topicKey(tenant: string, name: string): string {
  return TOPICS + scoped(tenant, name);
}

export function subscriptionKey(tenant: string, id: string): string {
  return SUBSCRIPTIONS + scoped(tenant, id);
}

/** With an empty client id, the prefix of all the subscription's members. */
export function memberKey(tenant: string, subscriptionId: string, clientId: string): string {
  return MEMBERS + scoped(tenant, `${subscriptionId}/${clientId}`);
}
