import type { Subscription } from '../../../model/subscription.js';
import type { Acl } from '../../../security/gate/acl.js';

/** Starts the stored reason of a pause that ends by itself once the owner may read again. */
const OWNER_PAUSE = 'the webhook waits to be renewed by its owner';

export const isOwnerPause = (pausedFor: string | null) =>
  pausedFor?.startsWith(OWNER_PAUSE) === true;

/** What `pausedFor` should be by now. A pause for any other reason stays as it is. */
export function pauseFor(
  { pausedFor, options, webhookSetBy, topic }: Subscription,
  acl: Acl,
  nowMs: number,
): string | null {
  if (pausedFor !== null && !isOwnerPause(pausedFor)) return pausedFor;
  const owner = options.webhook && webhookSetBy;
  const refusal = acl.whyRevoked(owner, 'SUBSCRIBE', topic, nowMs);
  return owner && refusal ? `${OWNER_PAUSE} ${JSON.stringify(owner.principal)}: ${refusal}` : null;
}
