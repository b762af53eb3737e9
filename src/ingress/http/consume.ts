import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import { ignore } from '../../lib/async.js';
import type { Mesh } from '../../mesh/index.js';
import { MODES } from '../../model/subscription.js';
import { onFinished } from '../hang-up.js';
import { entriesOf, jsonArray } from '../json.js';
import { type App, contextOf, hangUpOf, schemaWithTag, sendJson } from '../routing.js';
import { cloudEvent, position, queryInteger, subscriptionOptions, text } from '../schemas.js';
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

export function consumeRoutes(app: App, mesh: Mesh, instanceUrl: string): void {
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
