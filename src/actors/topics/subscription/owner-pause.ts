import type { Subscription } from '../../../model/subscription.js';
import type { Acl } from '../../../security/gate/acl.js';

/** It starts the reason of each pause that ends by itself, once the owner may read again. */
const LAPSED = 'the webhook waits to be renewed by its owner';

export const isLapse = (pausedFor: string | null) => pausedFor?.startsWith(LAPSED) === true;

/** What `pausedFor` should be by now. A pause for any other reason stays as it is. */
export function pauseFor(
  { pausedFor, options, webhookSetBy, topic }: Subscription,
  acl: Acl,
  nowMs: number,
): string | null {
  if (pausedFor !== null && !isLapse(pausedFor)) return pausedFor;
  const owner = options.webhook && webhookSetBy;
  const lapse = acl.lapseOf(owner, 'SUBSCRIBE', topic, nowMs);
  return owner && lapse ? `${LAPSED} ${JSON.stringify(owner.principal)}: ${lapse}` : null;
}
