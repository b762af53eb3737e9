import type { ActorContext, ActorDependencies, ActorKind } from '../actors/runtime/actor.js';
import { ShardWatch } from '../actors/runtime/shard-watch.js';
import { startingLeases } from '../actors/tasks/dispatch.js';
import { taskKinds } from '../actors/tasks/kinds.js';
import type { TaskSettings } from '../actors/tasks/settings.js';
import { Catalog } from '../actors/topics/catalog.js';
import type { TopicHooks, TopicsSettings } from '../actors/topics/dependencies.js';
import { topicKinds } from '../actors/topics/kinds.js';
import { OwnerMirror } from '../agents/owner-mirror.js';
import { SendBudget, WEBHOOKS_SHARE } from '../delivery/budget/send-budget.js';
import type { SendStats } from '../delivery/budget/send-stats.js';
import { FailureLog } from '../delivery/failure-log.js';
import { WebhookSender } from '../delivery/webhook/sender.js';
import { agentOfInbox, TURN_LITE_PREFIX } from '../model/agents/agent.js';
import type { Decode } from '../model/framing.js';
import { createTracer } from '../observability/tracer.js';
import { createEgressPolicy, EgressClient } from '../security/egress.js';
import { Acl, type AclRules } from '../security/gate/acl.js';

/** Plain data: it is sent to each worker. */
export interface ActorSettings {
  readonly topics: TopicsSettings;
  readonly tasks: TaskSettings;
  readonly egressAllow: readonly string[];
  /** Of the node. */
  readonly workers?: number;
}

const INBOX_HOOKS: TopicHooks = {
  // With one partition, the instances of an agent take turns at its inbox.
  isSingleQueue: (topic) => agentOfInbox(topic) !== undefined,
  // Nobody can read the answers to a session's prompt once its turn is over.
  isTransientLite: (topic, lite) =>
    agentOfInbox(topic) !== undefined && lite.startsWith(TURN_LITE_PREFIX),
};

/** Every kind of actor that a worker hosts. The simulator uses it as the server does. */
export function allKinds(
  { storage, clock, logger, meter, ask, onNotice }: ActorDependencies,
  { topics, tasks, egressAllow, workers = 1 }: ActorSettings,
  decode: Decode,
  stats?: SendStats,
): ActorKind[] {
  const catalog = new Catalog(storage.meta);
  const owners = new OwnerMirror(catalog);
  const egress = new EgressClient(createEgressPolicy(egressAllow));
  // It denies everything until the node sends the rules, which it does before any message.
  let currentAcl = new Acl({ acl: [] });
  const acl = () => currentAcl;
  onNotice((rules) => {
    currentAcl = new Acl(rules as AclRules, owners);
    catalog.announceRules();
  });

  const { sampleRatio } = topics;
  const tracer =
    sampleRatio === undefined
      ? undefined
      : createTracer(clock, sampleRatio, (span) => meter.span(span));
  const failureLog = new FailureLog({ logger, clock });
  const beforeDelivery = startingLeases(ask);
  const maxBytes = (topics.limits.sendingBytes * WEBHOOKS_SHARE) / workers;
  const sendBudget = new SendBudget({ maxBytes, clock, logger, stats });
  const shardWatch = new ShardWatch(ask, clock);
  const sending = {
    shardWatch,
    sendBudget,
    catalog,
    egress,
    acl,
    decode,
    tracer,
    failureLog,
    beforeDelivery,
  };
  const startWebhook = (context: ActorContext) => new WebhookSender(context, sending);
  return [
    ...topicKinds({ ...topics, ...INBOX_HOOKS, catalog, acl, startWebhook }),
    ...taskKinds({ settings: tasks, egress, acl }, topics.passivateAfterMs),
  ];
}
