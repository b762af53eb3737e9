import type { FastifyRequest } from 'fastify';
import { z } from 'zod';
import { gateRules } from '../../model/gate-rules.js';
import { adminSchema, contextOf, type Routes } from '../routing.js';
import { status } from '../schemas.js';

const report = z.object({
  open: z.boolean().meta({ description: 'Whether traffic needs no credential' }),
  overridden: z
    .array(z.string())
    .readonly()
    .meta({ description: "The parts that replace those of the nodes' settings" }),
  principals: z
    .array(
      z.object({
        name: z.string(),
        tenant: z.string(),
        roles: z.array(z.string()),
        scopes: z.array(z.string()),
        commonName: z.string().optional(),
      }),
    )
    .nullable(),
  acl: z.array(z.unknown()).nullable(),
  quotas: z.record(z.string(), z.unknown()),
});

const rateLimit = z.strictObject({
  topic: z.string(),
  capacity: z.int().min(0).default(0).meta({ description: 'Events that may come at once' }),
  rate: z
    .number()
    .min(0)
    .max(Number.MAX_SAFE_INTEGER)
    .default(0)
    .meta({ description: 'Events a second' }),
});

export const gateRoutes: Routes = (app, mesh) => {
  async function describe(request: FastifyRequest) {
    const { isOpen, overridden, rules } = await mesh.gate.describe(contextOf(request));
    const principals = rules.principals?.map(({ token, tokenSha256, ...shown }) => shown) ?? null;
    return {
      open: isOpen,
      overridden,
      principals,
      acl: rules.acl ?? null,
      quotas: rules.quotas ?? {},
    };
  }
  const response = { 200: report };

  app.get(
    '/admin/gate',
    adminSchema('The rules in force, without their tokens', { response }),
    describe,
  );

  app.put(
    '/admin/gate',
    adminSchema("Put rules in the place of the settings' own, on every node", {
      body: gateRules,
      response,
    }),
    async (request) => {
      await mesh.gate.change(contextOf(request), request.body);
      return describe(request);
    },
  );

  app.delete(
    '/admin/gate',
    adminSchema("Go back to the settings' own rules", {
      querystring: z.object({
        open: z
          .enum(['true', 'false'])
          .optional()
          .meta({ description: 'Needed if those rules let anyone in' }),
      }),
      response,
    }),
    async (request) => {
      await mesh.gate.reset(contextOf(request), request.query.open === 'true');
      return describe(request);
    },
  );

  app.get(
    '/admin/ratelimit',
    adminSchema("List the topics' rate limits", { response: { 200: z.array(rateLimit) } }),
    async (request) =>
      (await mesh.gate.rateLimits(contextOf(request))).map(({ topic, capacity, rate }) => ({
        topic,
        capacity,
        rate,
      })),
  );

  app.put(
    '/admin/ratelimit',
    adminSchema('Limit the rate of publishing to a topic', {
      body: rateLimit,
      response: { 200: status('ok') },
    }),
    async (request) => {
      const { topic, capacity, rate } = request.body;
      await mesh.gate.limitRate(contextOf(request), topic, {
        capacity: capacity || Math.ceil(rate),
        rate,
      });
      return { status: 'ok' } as const;
    },
  );

  app.delete(
    '/admin/ratelimit',
    adminSchema("Lift a topic's rate limit", {
      querystring: z.object({ topic: z.string() }),
      response: { 200: status('ok') },
    }),
    async (request) => {
      await mesh.gate.limitRate(contextOf(request), request.query.topic);
      return { status: 'ok' } as const;
    },
  );
};
