import type { FastifyReply, FastifyRequest } from 'fastify';
import { z } from 'zod';
import { ignore } from '../../lib/async.js';
import type { Mesh, Settlement } from '../../mesh/index.js';
import { MeshError } from '../../model/errors.js';
import { MODES } from '../../model/subscription.js';
import { onFinished } from '../hang-up.js';
import { entriesOf, jsonArray } from '../json.js';
import { type App, contextOf, hangUpOf, schemaWithTag, sendJson } from '../routing.js';
import {
  cloudEvent,
  deliveryIds,
  extendOptions,
  nackOptions,
  position,
  queryInteger,
  status,
  subscriptionOptions,
  text,
} from '../schemas.js';
import { wasCutOff } from '../send-buffers.js';

const schemaOf = schemaWithTag('Consume');

export const pollQuery = {
  max: queryInteger(1).prefault(100),
  timeoutMs: queryInteger(0).prefault(1000),
};

const entry = z.object({
  deliveryId: z.string(),
  event: cloudEvent,
  topic: z.string(),
  partition: z.int(),
  offset: z.int(),
  attempt: z.int(),
  traceparent: z.string().optional(),
  tracestate: z.string().optional(),
});

const ids = z.strictObject({
  deliveryId: z.string().optional(),
  deliveryIds: deliveryIds.optional(),
});

const settled = <Word extends string>(word: Word) => ({
  200: status(word).extend({ stale: z.array(z.string()).optional() }),
});

export function consumeRoutes(app: App, mesh: Mesh, instanceUrl: string): void {
  /** A single stale id is an error. Those of a list are returned, since the others were settled. */
  async function settle<const Word extends string>(
    request: FastifyRequest<{ Body: z.infer<typeof ids> }>,
    kind: Settlement['kind'],
    status: Word,
  ) {
    const { deliveryId, deliveryIds: list, ...options } = request.body;
    if ((deliveryId === undefined) === (list === undefined)) {
      const problem = list
        ? 'give either deliveryId or deliveryIds, not both'
        : 'missing deliveryId or deliveryIds';
      throw new MeshError('INVALID_REQUEST', problem);
    }
    const given = list ?? [deliveryId ?? ''];
    const stale = await mesh.settling.settle(contextOf(request), given, { kind, ...options });
    if (list) return { status, stale };
    if (stale.length === 0) return { status };
    const over = kind === 'ack' ? '' : 'its attempt is over, or ';
    throw new MeshError(
      'DELIVERY_STALE',
      `delivery fenced: ${over}it predates a seek, or a deleted topic or subscription`,
    );
  }

  app.post(
    '/events/subscribe',
    schemaOf('Create a subscription, or join one', {
      body: z.strictObject({
        clientId: text,
        topic: text,
        mode: z.enum(MODES).optional(),
        group: text.optional(),
        from: position.optional(),
        update: z.boolean().optional(),
        ...subscriptionOptions,
      }),
      response: {
        200: z.object({
          subscriptionId: z.string(),
          created: z.boolean(),
          instanceUrl: z.string(),
        }),
      },
    }),
    async (request) => {
      const { clientId, topic, mode, group, from, update, ...options } = request.body;
      const wanted = { clientId, topic, mode, group, from, update, options };
      const { id, isNew } = await mesh.subscribing.subscribe(contextOf(request), wanted);
      return { subscriptionId: id, created: isNew, instanceUrl };
    },
  );

  app.post(
    '/events/unsubscribe',
    schemaOf("Leave the subscriptions to one topic, or all the client's", {
      body: z.strictObject({
        clientId: text,
        topic: text.nullish(),
        delete: z
          .boolean()
          .optional()
          .meta({ description: "Also delete the caller's groups that are then empty" }),
      }),
      response: { 200: z.object({ removed: z.boolean() }) },
    }),
    async (request) => {
      const leaving = { ...request.body, topic: request.body.topic ?? undefined };
      return { removed: await mesh.subscribing.unsubscribe(contextOf(request), leaving) };
    },
  );

  app.get(
    '/events/poll',
    schemaOf("Wait for deliveries from the client's subscriptions", {
      querystring: z.object({ clientId: z.string(), ...pollQuery }),
      response: { 200: z.array(entry) },
    }),
    async (request, reply) => {
      const { clientId, max, timeoutMs } = request.query;
      const options = { max, timeoutMs, signal: hangUpOf(request) };
      const batches = await mesh.consuming.poll(contextOf(request), clientId, options);
      const sent = batches.flatMap(({ deliveries }) => deliveries.map((each) => each.deliveryId));
      if (sent.length > 0) releaseIfCutOff(reply, mesh, sent);
      return sendJson(reply, jsonArray(batches.flatMap(entriesOf)));
    },
  );

  app.post(
    '/events/ack',
    schemaOf('Settle deliveries for good', { body: ids, response: settled('acked') }),
    (request) => settle(request, 'ack', 'acked'),
  );

  app.post(
    '/events/nack',
    schemaOf('Give deliveries back, to be retried or dead-lettered', {
      body: ids.extend(nackOptions),
      response: settled('nacked'),
    }),
    (request) => settle(request, 'nack', 'nacked'),
  );

  app.post(
    '/events/extend',
    schemaOf('Ask for more time, counted from now', {
      body: ids.extend(extendOptions),
      response: settled('extended'),
    }),
    (request) => settle(request, 'extend', 'extended'),
  );
}

/** Otherwise the leases would run out, and each use an attempt. They still do if this fails. */
function releaseIfCutOff(reply: FastifyReply, mesh: Mesh, ids: string[]): void {
  const { request } = reply;
  const { socket } = request;
  onFinished(request, reply, () => {
    if (!wasCutOff(socket)) return;
    mesh.settling.settle(contextOf(request), ids, { kind: 'nack', release: true }).catch(ignore);
  });
}
