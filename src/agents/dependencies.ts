import type { TaskSettings } from '../actors/tasks/settings.js';
import type { SendBudget } from '../delivery/budget/send-budget.js';
import type { Clock } from '../lib/clock.js';
import type { Limits } from '../model/limits.js';
import type { TopicLookup } from '../publishing/topics.js';
import type { EgressPolicy } from '../security/egress-policy.js';
import type { Gate } from '../security/gate/index.js';
import type { AgentRegistry } from './registry.js';

/** What the work on agents, tasks and sessions takes. */
export interface AgentDependencies extends TopicLookup {
  readonly registry: AgentRegistry;
  readonly gate: Pick<Gate, 'acl' | 'isOpen'>;
  readonly egress: EgressPolicy;
  readonly taskSettings: TaskSettings;
  readonly limits: Limits;
  readonly clock: Clock;
  readonly sendBudget: SendBudget;
  /** Unique among all nodes and processes, but not secret. */
  readonly uniqueId: () => string;
}
