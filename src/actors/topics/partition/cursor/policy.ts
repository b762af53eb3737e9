import { hash } from 'node:crypto';
import type { Attributes } from '../../../../model/event/attribute-map.js';
import type { Subscription } from '../../../../model/subscription.js';
import type { CursorPolicy, FlowPolicy, FlowValues, UnsettledEvent } from './types.js';

/** A label is stored with each unsettled event. A longer value is replaced by its digest. */
const VALUE_LENGTH_MAX = 128;
/** No attribute can hold it. */
const SEPARATOR = '\n';

export function policyOf({ options, filtersChangedAtMs = 0 }: Subscription): CursorPolicy {
  const { ordering, maxAttempts, backoffMs, maxBackoffMs, onExhausted } = options;
  const { fairBy, rateLimit, concurrencyLimit } = options;
  const retries = { maxAttempts, backoffMs, maxBackoffMs, onExhausted };
  const isLimited = Boolean(rateLimit ?? concurrencyLimit);
  if (!isLimited && !fairBy) return { ordering, ...retries };

  const names = [fairBy, rateLimit?.by, concurrencyLimit?.by];
  const scheme = [...names, ordering === 'none', filtersChangedAtMs].join() + SEPARATOR;
  return {
    // A key's later events would wait at their consumer, where they hold slots and then go in a burst.
    ordering: isLimited && ordering === 'key' ? 'strict' : ordering,
    ...retries,
    flows: {
      fairBy,
      rateLimit,
      concurrencyLimit,
      isLimited,
      scheme: names.some(Boolean) ? scheme : '',
      postponedFor:
        rateLimit?.by && `rateLimit ${rateLimit.perSecond} ${rateLimit.burst ?? 1} ${rateLimit.by}`,
    },
  };
}

/** Names the flow of an event: its values of the attributes that the subscription counts by. */
export function labelOf(policy: FlowPolicy, event: { readonly attributes?: Attributes }): string {
  const { scheme, fairBy, rateLimit, concurrencyLimit } = policy;
  if (scheme === '') return '';
  const { attributes } = event;
  const valueOf = (name: string | null | undefined) => {
    const value = name ? String(attributes?.[name] ?? '') : '';
    return value.length > VALUE_LENGTH_MAX ? hash('sha256', value, 'base64') : value;
  };
  const values = [valueOf(fairBy), valueOf(rateLimit?.by), valueOf(concurrencyLimit?.by)];
  // Joining makes a copy, where a slice would keep the event's whole text alive.
  return [scheme.slice(0, -1), ...values].join(SEPARATOR);
}

/** The stored label, unless it was made under other options and the event must be read again. */
export function currentLabel({ scheme }: FlowPolicy, stored: string | undefined) {
  if (scheme === '') return '';
  return stored?.startsWith(scheme) ? stored : undefined;
}

export function valuesOf(label: string): FlowValues {
  const [, fairBy = '', rateLimit = '', concurrencyLimit = ''] = label.split(SEPARATOR);
  return { fairBy, rateLimit, concurrencyLimit };
}

/** Names all the flows that have this one's value of `fairBy`, as the start of their labels. */
export function groupLabelOf(label: string): string {
  return label.split(SEPARATOR, 2).join(SEPARATOR);
}

export function isGroupLabel(label: string): boolean {
  return groupLabelOf(label) === label;
}

/** When a waiting event may go. One that was postponed for a rate limit that has changed may go now. */
export function retryAtMsOf(event: UnsettledEvent, { flows }: CursorPolicy): number {
  return event.deliveryCount > 0 || event.reason === flows?.postponedFor ? event.dueMs : 0;
}
