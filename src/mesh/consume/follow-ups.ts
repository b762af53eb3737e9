import type { AckOutcome, FollowUp } from '../../actors/topics/protocol.js';
import { groupBy } from '../../lib/collections.js';
import { codeOf, MeshError } from '../../model/errors.js';
import { checkTopicName } from '../../model/names.js';
import { tracePublish } from '../../observability/spans.js';
import { checkDecodable } from '../../publishing/decodable.js';
import { useTopic } from '../../publishing/topics.js';
import type { RequestContext } from '../../security/gate/index.js';
import type { OperationDependencies } from '../dependencies.js';

/** Puts follow-ups through the checks of a publish, and has them stored only if all pass. */
export async function publishFollowUps(
  deps: OperationDependencies,
  context: RequestContext,
  followUps: readonly FollowUp[],
  ack: (admitted: readonly FollowUp[]) => Promise<AckOutcome>,
): Promise<AckOutcome> {
  const { gate, catalog, backlogs, meter, tracer } = deps;
  const { tenant } = context;
  const byTopic = groupBy(followUps, ({ topic }) => topic);
  const admitted: FollowUp[] = [];
  const whenDone: (((error?: string) => void) | undefined)[] = [];
  let failure: string | undefined;
  try {
    for (const [topic, own] of byTopic) {
      const given = own.map(({ event }) => event);
      const charges = () => [
        ...backlogs.chargesFor(tenant, topic, given.length),
        { resource: 'THROUGHPUT', amount: given.length } as const,
      ];
      const access = { operation: 'PUBLISH', action: 'publish', topic, events: given } as const;
      whenDone.push(await gate.check(context, { ...access, charges }));
      checkTopicName(topic);
      if (deps.interceptPublish(context, topic))
        throw new MeshError('INVALID_REQUEST', "an agent's answer cannot be a follow-up");
      const { framing } = catalog.topic(tenant, topic) ?? (await useTopic(deps, tenant, topic));
      if (framing?.validate) await checkDecodable(deps.decode, tenant, framing, given);
      const { events, endSpans } = tracePublish(tracer, context, topic, given);
      whenDone.push(endSpans);
      for (const event of events) admitted.push({ topic, event });
    }
    if (admitted.length > 0) await deps.fullDisk.check(context);
    const outcome = await ack(admitted);
    for (const [topic, { length }] of outcome.isPublished ? byTopic : []) {
      backlogs.add(tenant, topic, length);
      meter.count('published_events', { tenant, topic }, length);
      meter.count('follow_up_events', { tenant, topic }, length);
    }
    return outcome;
  } catch (error) {
    failure = codeOf(error);
    meter.count('refused_events', { tenant, code: failure }, followUps.length);
    throw error;
  } finally {
    for (const end of whenDone) end?.(failure);
  }
}
