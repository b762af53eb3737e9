import type { AckOutcome, FollowUp } from '../../actors/topics/protocol.js';
import { groupBy } from '../../lib/collections.js';
import { quote } from '../../lib/json/json-error.js';
import { MeshError, withoutIndexNote } from '../../model/errors.js';
import { toOther } from '../../publishing/destinations.js';
import { PublishSession } from '../../publishing/session.js';
import type { RequestContext } from '../../security/gate/index.js';
import type { OperationDependencies } from '../dependencies.js';
import { refuseIfIntercepted, runPublish } from './run-publish.js';

/** Each topic's follow-ups are a publish. All wait at their last step, which is the one `ack`. */
export function publishFollowUps(
  deps: OperationDependencies,
  context: RequestContext,
  followUps: readonly FollowUp[],
  ack: (admitted: readonly FollowUp[]) => Promise<AckOutcome>,
): Promise<AckOutcome> {
  const byTopic = [...groupBy(followUps, ({ topic }) => topic)];
  const admitted: FollowUp[] = [];
  let checking: string | undefined;
  const publishFrom = (index: number): Promise<AckOutcome> => {
    const [topic, own] = byTopic[index] ?? [];
    checking = topic;
    if (topic === undefined || !own) return ack(admitted);
    const goOn = toOther(async (events) => {
      for (const event of events) admitted.push({ topic, event });
      // Without a wait, many topics would make one deep stack.
      await Promise.resolve();
      return publishFrom(index + 1);
    });
    return runPublish(deps, context, {
      topic,
      given: own.map(({ event }) => event),
      session: new PublishSession(deps.uniqueId),
      options: undefined,
      action: 'follow-up',
      destination: (_, write) => {
        refuseIfIntercepted(deps, context, topic, 'a follow-up');
        return goOn(deps, write);
      },
    });
  };
  return publishFrom(0).catch((error: unknown) => {
    if (checking === undefined || !(error instanceof MeshError)) throw error;
    const { code, message, retryAfterMs } = error;
    const places = followUps.flatMap(({ topic }, place) => (topic === checking ? place : []));
    const note = ` (follow-up to ${quote(checking)})`;
    throw new MeshError(code, withoutIndexNote(message) + note, {
      index: places[error.index ?? 0],
      retryAfterMs,
    });
  });
}
