import { MeshError } from '../../model/errors.js';
import { type Access, type Charge, RequestContext } from './context.js';
import type { GateDependencies } from './dependencies.js';
import type { QuotaManager } from './quotas.js';

/** What an operation has been granted, with the way to give each part back. */
export type Holds = Map<Charge, () => void>;

export function releaseAll(holds: Holds, except?: Charge): void {
  for (const [held, release] of holds) if (held !== except && holds.delete(held)) release();
}

/** The topic's rate limit, and then the quotas. What was granted before a refusal is in `holds`. */
export async function charge(
  { shared, usage }: GateDependencies,
  quotas: QuotaManager,
  context: RequestContext,
  access: Access,
  holds: Holds,
): Promise<void> {
  const { operation, topic, eventCount = access.events?.length ?? 0 } = access;
  const charges = (await access.charges?.()) ?? [];
  const limit = topic !== undefined && eventCount > 0 && shared.rateLimitOf(context.tenant, topic);
  if (limit) {
    const retryAfterMs = usage.waitMs(limit.key, eventCount, limit);
    if (retryAfterMs > 0) {
      throw new MeshError('RATE_LIMITED', 'rate limited: too many events for this topic', {
        retryAfterMs,
      });
    }
    usage.spend(limit.key, eventCount, limit.rate);
  }
  const shown = new RequestContext(context.authentication, operation);
  for (const each of charges) {
    const outcome = await quotas.take(shown, each);
    if (!outcome.isGranted) {
      if (limit) usage.spend(limit.key, -eventCount, limit.rate);
      const message = `quota exceeded: the tenant is at its limit of ${each.resource}`;
      throw new MeshError('QUOTA_EXCEEDED', message, { retryAfterMs: outcome.retryAfterMs });
    }
    if (outcome.release) holds.set(each, outcome.release);
  }
}
