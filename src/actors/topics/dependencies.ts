import type { BeforeDelivery } from '../../delivery/puller.js';
import type { Decode } from '../../model/framing.js';
import type { Limits } from '../../model/limits.js';
import type { TopicSettings } from '../../model/topic.js';
import type { Tracer } from '../../model/trace.js';
import type { EgressClient } from '../../security/egress.js';
import type { Acl, AclRules } from '../../security/gate/acl.js';
import type { Catalog } from './catalog.js';
import type { WindowMemory } from './log/dedup/window.js';
import type { EventCache } from './log/event-cache.js';

/** The settings that the actors of this folder read. Plain data: it is sent to each worker. */
export interface TopicsSettings {
  readonly limits: Limits;
  readonly topicDefaults: TopicSettings;
  /** How long retention waits for an event that was delivered and is still unsettled. */
  readonly retentionGraceMs: number;
  readonly passivateAfterMs: number;
  /** Absent unless spans are exported. */
  readonly sampleRatio?: number;
}

/** What may change while a worker runs. The node sends it ahead of anything else. */
export type TopicsNotice = AclRules;

/** What they are given besides. */
export interface GivenDependencies {
  readonly egress: EgressClient;
  readonly decode: Decode;
  readonly beforeDelivery: BeforeDelivery;
}

/** What those actors share within one worker. */
export interface TopicsDependencies extends TopicsSettings, GivenDependencies {
  readonly catalog: Catalog;
  readonly cache: EventCache;
  readonly windowMemory: WindowMemory;
  readonly acl: () => Acl;
  readonly tracer: Tracer | undefined;
}
