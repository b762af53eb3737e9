import type { ActorKind, ActorDependencies } from '../actors/runtime/actor.js';
import { startingLeases } from '../actors/tasks/dispatch.js';
import { taskKinds } from '../actors/tasks/kinds.js';
import type { TaskSettings } from '../actors/tasks/settings.js';
import type { TopicsNotice, TopicsSettings } from '../actors/topics/dependencies.js';
import { topicKinds } from '../actors/topics/kinds.js';
import type { Decode } from '../model/framing.js';
import { createEgressPolicy, EgressClient } from '../security/egress.js';
import { Acl } from '../security/gate/acl.js';

/** Plain data: it is sent to each worker. */
export interface ActorSettings {
  readonly topics: TopicsSettings;
  readonly tasks: TaskSettings;
  readonly egressAllow: readonly string[];
}

/** Every kind of actor that a worker hosts. The simulator uses it as the server does. */
export function allKinds(
  deps: ActorDependencies,
  { topics, tasks, egressAllow }: ActorSettings,
  decode: Decode,
): ActorKind[] {
  const egress = new EgressClient(createEgressPolicy(egressAllow));
  const beforeDelivery = startingLeases(deps.ask);
  // Whether a caller may use an agent does not depend on who owns that.
  let acl = new Acl({ acl: [] });
  deps.onNotice((notice) => (acl = new Acl(notice as TopicsNotice)));
  return [
    ...topicKinds(deps, topics, { egress, decode, beforeDelivery }),
    ...taskKinds({ settings: tasks, egress, acl: () => acl }, topics.passivateAfterMs),
  ];
}
