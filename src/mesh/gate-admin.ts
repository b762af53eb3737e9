import type { Consult } from '../actors/runtime/council.js';
import type { GateRules } from '../model/gate-rules.js';
import { checkTopicName } from '../model/names.js';
import type { RequestContext } from '../security/gate/index.js';
import type { Bucket } from '../security/gate/usage.js';
import { checkAdmin, type Core } from './core.js';
import type { RateLimit } from './policy.js';

export interface RulesReport {
  readonly isOpen: boolean;
  readonly rules: GateRules;
  /** The parts that were set through the API, and so replace those of each node's settings. */
  readonly overridden: readonly string[];
}

/** The gate's rules and the topics' rate limits. A change is confirmed once the live nodes have it. */
export class GateAdmin {
  readonly #core: Core;
  readonly #spread: Consult<null, void>;

  constructor(core: Core) {
    this.#core = core;
    this.#spread = core.node.council.define<null, undefined>('policy', async () => {
      await core.policy.fresh();
      return undefined;
    });
  }

  async describe(context: RequestContext): Promise<RulesReport> {
    const { gate, policy } = this.#core;
    await checkAdmin(this.#core, context, { action: 'show rules', isRead: true });
    return { isOpen: gate.isOpen, rules: gate.rules, overridden: Object.keys(policy.rules) };
  }

  /** Replaces the parts that are given. Without any rules, each node's own settings count again. */
  async change(context: RequestContext, rules: GateRules | undefined): Promise<void> {
    const { gate, policy } = this.#core;
    await checkAdmin(this.#core, context, { action: 'change rules' });
    await policy.changeRules((current) => {
      const next = rules && { ...current, ...rules };
      gate.vet(next ?? {});
      return next;
    });
    await this.#spread(null);
  }

  async rateLimits(context: RequestContext): Promise<RateLimit[]> {
    await checkAdmin(this.#core, context, { action: 'list rate limits', isRead: true });
    await this.#core.policy.fresh();
    return this.#core.policy.rateLimits(context.tenant);
  }

  async limitRate(context: RequestContext, topic: string, bucket?: Bucket): Promise<void> {
    const { policy, uniqueId } = this.#core;
    await checkAdmin(this.#core, context, { action: 'change rate limit', topic });
    checkTopicName(topic);
    await policy.setRateLimit(context.tenant, topic, bucket && { ...bucket, key: uniqueId() });
    await this.#spread(null);
  }
}
