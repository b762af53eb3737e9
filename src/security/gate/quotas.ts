import type { GateRules, QuotaResource } from '../../model/gate-rules.js';
import type { Charge, RequestContext } from './context.js';
import type { Usage } from './usage.js';

export type QuotaDecision =
  | {
      readonly isGranted: true;
      /** Called when the connection or the operation that was charged for is over. */
      readonly release?: () => void;
    }
  | { readonly isGranted: false; readonly retryAfterMs?: number };

export interface QuotaManager {
  take(context: RequestContext, charge: Charge): QuotaDecision | Promise<QuotaDecision>;
}

const GRANTED: QuotaDecision = { isGranted: true };

/** The quotas of the rules, held against what all nodes have used. */
export class ConfiguredQuotas implements QuotaManager {
  readonly #usage: Usage;
  readonly #byTenant: Map<string, Partial<Record<QuotaResource, number>>>;

  constructor(quotas: GateRules['quotas'], usage: Usage) {
    this.#usage = usage;
    this.#byTenant = new Map(Object.entries(quotas ?? {}));
  }

  take({ quotaKey }: RequestContext, charge: Charge): QuotaDecision | Promise<QuotaDecision> {
    const { resource, amount } = charge;
    const limit = this.#byTenant.get(quotaKey)?.[resource] ?? this.#byTenant.get('*')?.[resource];
    const key = `${resource} ${quotaKey}`;
    if (limit === undefined) {
      // A limit that comes later must find the connections that are open by then.
      return resource === 'CONNECTIONS' ? this.#hold(key, amount) : GRANTED;
    }
    if (resource !== 'THROUGHPUT') return this.#takeCapacity(key, charge, limit);
    const retryAfterMs = this.#usage.waitMs(key, amount, { capacity: limit, rate: limit });
    if (retryAfterMs > 0) return { isGranted: false, retryAfterMs };
    this.#usage.spend(key, amount, limit);
    return GRANTED;
  }

  /** A batch that is larger than the whole limit gets in when nothing else is there. */
  async #takeCapacity(
    key: string,
    { amount, existing }: Charge,
    limit: number,
  ): Promise<QuotaDecision> {
    const needed = Math.max(1, Math.min(amount, limit));
    for (const exactly of [false, true]) {
      const count = (await existing?.(exactly)) ?? 0;
      if (count + this.#usage.held(key) + needed <= limit) return this.#hold(key, amount);
    }
    return { isGranted: false };
  }

  #hold(key: string, amount: number): QuotaDecision {
    return { isGranted: true, release: this.#usage.hold(key, amount) };
  }
}
