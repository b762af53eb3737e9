import type { Mesh, RequestContext } from '../../mesh/index.js';
import { MeshError } from '../../model/errors.js';
import { eventsOfBatch, type MeshEvent } from '../../model/event/index.js';
import { callerOf } from '../large-bodies.js';

/** The socket's `ack` with `publish`, whose body has an event for each of the topics. */
export async function ackAndPublish(
  mesh: Mesh,
  context: RequestContext,
  deliveryIds: readonly string[],
  topics: readonly string[],
  body: Buffer,
) {
  const [id] = deliveryIds;
  if (id === undefined || deliveryIds.length > 1)
    throw new MeshError('INVALID_REQUEST', 'an ack with publish must have exactly one delivery id');
  const reservation = mesh.admission.admit(context.tenant, callerOf(context), body.length);
  try {
    const parsing = eventsOfBatch(body, mesh.limits);
    const events = await reservation.collect(parsing, ({ json }) => json.length);
    if (events.length !== topics.length) {
      throw new MeshError(
        'INVALID_REQUEST',
        `publish names ${topics.length} topics, but ${events.length} events follow`,
      );
    }
    const followUps = topics.map((topic, index) => ({ topic, event: events[index] as MeshEvent }));
    const { isStale, isPublished } = await mesh.settling.ackAndPublish(context, id, followUps);
    return { stale: isStale ? [id] : [], published: isPublished };
  } finally {
    reservation.release();
  }
}
