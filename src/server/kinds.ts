import { startingLeases } from '../actors/agents/dispatch.js';
import { agentKinds } from '../actors/agents/kinds.js';
import type { TaskSettings } from '../actors/agents/setup.js';
import type { ActorKind, Surroundings } from '../actors/runtime/actor.js';
import { topicKinds } from '../actors/topics/kinds.js';
import type { TopicsSettings } from '../actors/topics/setup.js';
import type { Decode } from '../model/framing.js';
import { createEgressPolicy, EgressClient } from '../security/egress.js';

/** Plain data: it is sent to each worker. */
export interface ActorSettings {
  readonly topics: TopicsSettings;
  readonly tasks: TaskSettings;
  readonly egressAllow: readonly string[];
}

/** Every kind of actor that a worker hosts. The simulator uses it as the server does. */
export function allKinds(
  surroundings: Surroundings,
  { topics, tasks, egressAllow }: ActorSettings,
  decode: Decode,
): ActorKind[] {
  const egress = new EgressClient(createEgressPolicy(egressAllow));
  const beforeDelivery = startingLeases(surroundings.ask);
  return [
    ...topicKinds(surroundings, topics, { egress, decode, beforeDelivery }),
    ...agentKinds({ settings: tasks, egress }, topics.passivateAfterMs),
  ];
}
