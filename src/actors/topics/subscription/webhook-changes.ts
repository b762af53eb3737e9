import { isRedacted, redactUrl } from '../../../lib/redact-url.js';
import { MeshError } from '../../../model/errors.js';
import { type Identity, isAnonymous } from '../../../model/identity.js';
import { type Subscription, urlsOf, type Webhook } from '../../../model/subscription.js';
import type { SubscriptionMember } from '../definitions.js';
import { isOwnerPause } from './owner-pause.js';

// What becomes of a subscription's webhook when a caller sets it, or a member leaves.

/** URLs that share one webhook. Past it the one that subscribed longest ago is forgotten. */
const URLS_MAX = 32;

type OwnedWebhook = Pick<Subscription, 'options' | 'webhookSetBy'>;

/** Whether the caller is an operator, or the principal that set the webhook. */
function mayKeepFrom({ webhookSetBy }: OwnedWebhook, by: Identity | null): boolean {
  return by === null || by.principal === webhookSetBy?.principal;
}

/**
 * What is left out of `given` stays as it is, but headers do not go to another origin. A caller
 * who is neither the owner nor an operator inherits nothing.
 */
export function webhookAfter(
  current: OwnedWebhook | undefined,
  given: Webhook,
  by: Identity | null,
): Webhook | null {
  const before = current?.options.webhook ?? null;
  if (given.format) {
    // Only the rights of whoever set a webhook last are checked, so it keeps no other's URLs.
    return joined(by?.principal === current?.webhookSetBy?.principal ? before : null, given);
  }
  const own = current && mayKeepFrom(current, by) && !before?.format ? before : null;
  const url = isRedacted(given.url) ? wholeUrl(given.url, own) : given.url;
  const isSameOrigin = own !== null && new URL(own.url).origin === new URL(url).origin;
  const {
    secrets = own?.secrets,
    headers = isSameOrigin ? own.headers : undefined,
    timeoutMs = own?.timeoutMs,
    maxConcurrency = own?.maxConcurrency,
  } = given;
  return compact({ url, secrets, headers, timeoutMs, maxConcurrency });
}

/** In EventMesh each member of a group brings a URL of its own, and they share the events. */
function joined(current: Webhook | null, given: Webhook): Webhook | null {
  if (given.format !== 'eventmesh-form' || current?.format !== given.format) return given;
  return withUrls(given, [...new Set([given.url, ...urlsOf(current)])].slice(0, URLS_MAX));
}

/** Null once no URL is left. */
function withUrls(webhook: Webhook, [url, ...peers]: readonly string[]): Webhook | null {
  return url === undefined ? null : { ...webhook, url, peers };
}

/** A caller may send back the URL that an answer showed, which stands for the stored one. */
function wholeUrl(shown: string, own: Webhook | null): string {
  if (own && redactUrl(own.url) === shown) return own.url;
  throw new MeshError('INVALID_REQUEST', 'webhook.url lacks its path; give the whole URL');
}

/** Without what is absent or empty, so that two webhooks that act alike are equal. */
export function compact(webhook: Webhook): Webhook {
  const isSet = (value: unknown) =>
    value !== undefined && (typeof value !== 'object' || Object.keys(value ?? {}).length > 0);
  const fields = Object.entries(webhook).filter(([, value]) => isSet(value));
  return { ...Object.fromEntries(fields), url: webhook.url };
}

/** A caller who cannot keep the secrets must not turn signed requests into unsigned ones by a slip. */
export function checkReplacement(current: OwnedWebhook, given: Webhook, by: Identity | null): void {
  const { secrets = [], format } = current.options.webhook ?? {};
  if (given.format || given.secrets || format || secrets.length === 0) return;
  if (mayKeepFrom(current, by)) return;
  throw new MeshError(
    'FORBIDDEN',
    'forbidden: the secrets of this webhook belong to whoever set it; give webhook.secrets of your own, or []',
  );
}

/**
 * Whose rights the webhook reads with, once `by` has set it. If an operator keeps the URL, the
 * owner stays, or the webhook could read all that an operator may; an expiry that is past is lifted.
 * An anonymous owner cannot renew, so the operator takes its place.
 */
export function ownerAfter(
  { options, webhookSetBy, pausedFor }: Subscription,
  webhook: Webhook,
  by: Identity | null,
  nowMs: number,
): Identity | null {
  if (by || !webhookSetBy || options.webhook?.url !== webhook.url) return by;
  if (isAnonymous(webhookSetBy) && isOwnerPause(pausedFor)) return null;
  const { expiresAtMs = Infinity, ...lasting } = webhookSetBy;
  return nowMs < expiresAtMs ? webhookSetBy : lasting;
}

/**
 * A webhook ends with the last member that subscribed with it. If an operator has changed its URL,
 * those are the members that brought any webhook, and if there are none, all members.
 */
export function webhookWithout(
  webhook: Webhook,
  leaving: Pick<SubscriptionMember, 'webhookUrl'>,
  others: readonly Pick<SubscriptionMember, 'webhookUrl'>[],
): Webhook | null {
  if (others.length === 0) return null;
  if (webhook.format) {
    const remaining = urlsOf(webhook).filter((url) => url !== leaving.webhookUrl);
    return leaving.webhookUrl ? withUrls(webhook, remaining) : webhook;
  }
  const members = [leaving, ...others];
  const ofThisUrl = members.filter(({ webhookUrl }) => webhookUrl === webhook.url);
  const subscribers = ofThisUrl.length > 0 ? ofThisUrl : members.filter((each) => each.webhookUrl);
  return subscribers.length === 1 && subscribers[0] === leaving ? null : webhook;
}
