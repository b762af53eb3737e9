import type { TaskSettings } from '../actors/agents/setup.js';
import type { ActorNode } from '../actors/runtime/node.js';
import type { Catalog } from '../actors/topics/catalog.js';
import { topicAddress } from '../actors/topics/protocol.js';
import type { Decoding } from '../decoding/index.js';
import type { Clock } from '../model/clock.js';
import type { Definition } from '../model/connector.js';
import { MeshError } from '../model/errors.js';
import type { Limits } from '../model/limits.js';
import type { Logger } from '../model/logger.js';
import { checkTopicName } from '../model/names.js';
import type { Topic } from '../model/topic.js';
import type { Tracer } from '../model/trace.js';
import type { Metrics } from '../observability/metrics.js';
import type { EgressPolicy } from '../security/egress.js';
import type { Gate } from '../security/gate/index.js';
import type { Directory } from './agents/directory.js';
import type { ConnectorStore } from './connectors/store.js';
import type { Policy } from './policy.js';

/** What the mesh knows of the connectors' plugins: their names and schemas, and none of their code. */
export interface KnownPlugins {
  /** Throws unless a definition is one that may be sent over the API. */
  readonly checkSent: (definition: Definition) => void;
  /** The same for all the names of one plugin. */
  readonly nameOf: (className: string) => string;
}

/** What the facade is made from. */
export interface MeshParts {
  readonly node: Pick<ActorNode, 'ask' | 'mail' | 'describe' | 'drain' | 'boot' | 'council'>;
  readonly catalog: Catalog;
  readonly decoding: Decoding;
  readonly directory: Directory;
  readonly connectorStore: ConnectorStore;
  readonly loadPlugins: () => Promise<KnownPlugins>;
  readonly taskSettings: TaskSettings;
  readonly gate: Gate;
  readonly policy: Policy;
  readonly meter: Metrics;
  /** Set if spans are exported. */
  readonly tracer?: Tracer;
  readonly egress: EgressPolicy;
  readonly clock: Clock;
  readonly logger: Logger;
  readonly limits: Limits;
  readonly autoCreate: boolean;
  /** Publishes are refused while the disk has less than this left. */
  readonly minFreeBytes: number;
  readonly freeBytes: () => Promise<number>;
  readonly mailboxDepth: () => Promise<number>;
  /** Unique among all nodes and runs, but not secret. */
  readonly uniqueId: () => string;
}

export function topicNotFound(name: string): MeshError {
  return new MeshError(
    'TOPIC_NOT_FOUND',
    `there is no topic ${JSON.stringify(name)}; PUT /admin/topics/{name} creates one`,
  );
}

/** Finds a topic, which appears on first use unless `autoCreate` is off. */
export async function useTopic(core: MeshParts, tenant: string, name: string): Promise<Topic> {
  checkTopicName(name);
  await core.catalog.fresh();
  const topic = core.catalog.topic(tenant, name);
  if (topic) return topic;
  if (!core.autoCreate) throw topicNotFound(name);
  return core.node.ask(topicAddress(tenant, name), 'define', {});
}
