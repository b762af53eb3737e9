import type { FastifyRequest } from 'fastify';
import { z } from 'zod';
import type { Mesh, Settlement } from '../../mesh/index.js';
import { MeshError } from '../../model/errors.js';
import { parseEvent, splitMembers, splitValues, UNLIMITED } from '../../model/event/index.js';
import { mapPerEvent } from '../../model/event/refusals.js';
import { bodyBytesOf, contextOf, type Routes, schemaWithTag } from '../routing.js';
import {
  cloudEvent,
  deliveryIds,
  extendOptions,
  followUpsOf,
  nackOptions,
  status,
} from '../schemas.js';

const schemaOf = schemaWithTag('Consume');
const NO_BYTES = new Uint8Array();

const ids = z.strictObject({
  deliveryId: z.string().optional(),
  deliveryIds: deliveryIds.optional(),
});

const followUp = z.strictObject({
  topic: z.string(),
  event: cloudEvent.refine((event) => event !== undefined),
});

const settled = <Word extends string>(word: Word) =>
  status(word).extend({ stale: z.array(z.string()).optional() });

function staleDelivery(kind: Settlement['kind']): MeshError {
  const over = kind === 'ack' ? '' : 'its attempt is over, or ';
  return new MeshError(
    'DELIVERY_STALE',
    `delivery fenced: ${over}it predates a seek, or a deleted topic or subscription`,
  );
}

/** Takes the events from the body's bytes, since parsing it has lost the spelling of numbers. */
function followUpsIn(body: Uint8Array, publish: readonly { topic: string }[], { limits }: Mesh) {
  const items = splitValues(splitMembers(body, UNLIMITED).get('publish') ?? NO_BYTES, UNLIMITED);
  return mapPerEvent(publish, ({ topic }, index) => {
    const json = splitMembers(items[index] ?? NO_BYTES, UNLIMITED).get('event');
    return { topic, event: parseEvent(json ?? NO_BYTES, limits) };
  });
}

export const settleRoutes: Routes = (app, mesh) => {
  /** A single stale id is an error. Those of a list are returned, since the others were settled. */
  async function settle<const Word extends string>(
    request: FastifyRequest,
    { deliveryId, deliveryIds: list, ...options }: z.infer<typeof ids>,
    kind: Settlement['kind'],
    status: Word,
  ) {
    if ((deliveryId === undefined) === (list === undefined)) {
      const problem = list
        ? 'give either deliveryId or deliveryIds, not both'
        : 'missing deliveryId or deliveryIds';
      throw new MeshError('INVALID_REQUEST', problem);
    }
    const given = list ?? [deliveryId ?? ''];
    const stale = await mesh.settling.settle(contextOf(request), given, { kind, ...options });
    if (list) return { status, stale };
    if (stale.length > 0) throw staleDelivery(kind);
    return { status };
  }

  app.post(
    '/events/ack',
    {
      config: { keepsBodyBytes: true },
      ...schemaOf('Settle deliveries for good, or one together with its follow-ups', {
        body: ids.extend({ publish: followUpsOf(followUp).optional() }),
        response: { 200: settled('acked').extend({ published: z.boolean().optional() }) },
      }),
    },
    async (request) => {
      const { publish, ...given } = request.body;
      if (!publish) return settle(request, given, 'ack', 'acked');
      if (given.deliveryId === undefined || given.deliveryIds)
        throw new MeshError('INVALID_REQUEST', 'publish needs one deliveryId, and no deliveryIds');
      const { isStale, isPublished } = await mesh.settling.ackAndPublish(
        contextOf(request),
        given.deliveryId,
        followUpsIn(bodyBytesOf(request), publish, mesh),
      );
      if (isStale) throw staleDelivery('ack');
      return { status: 'acked', published: isPublished } as const;
    },
  );

  app.post(
    '/events/nack',
    schemaOf('Give deliveries back, to be retried or dead-lettered', {
      body: ids.extend(nackOptions),
      response: { 200: settled('nacked') },
    }),
    (request) => settle(request, request.body, 'nack', 'nacked'),
  );

  app.post(
    '/events/extend',
    schemaOf('Ask for more time, counted from now', {
      body: ids.extend(extendOptions),
      response: { 200: settled('extended') },
    }),
    (request) => settle(request, request.body, 'extend', 'extended'),
  );
};
