import { z } from 'zod';
import { adminSchema, contextOf, type Routes } from '../routing.js';
import { status } from '../schemas.js';

const node = z.object({
  id: z.string(),
  boot: z.string().meta({ description: 'The process id, which is new at each start' }),
  workers: z.int(),
  state: z.enum(['joining', 'active', 'draining']),
  version: z.string().optional(),
  formats: z.record(z.string(), z.array(z.int()).readonly()).optional(),
});

const cluster = z.object({
  self: z.string().meta({ description: 'The node whose view this is' }),
  nodes: z.array(node).readonly(),
  shards: z
    .array(z.object({ shard: z.int(), node: z.string(), worker: z.int(), epoch: z.int() }))
    .readonly(),
});

export const clusterRoutes: Routes = (app, mesh) => {
  app.get(
    '/admin/cluster',
    adminSchema('The nodes, and who owns each shard', { response: { 200: cluster } }),
    async (request) => {
      const view = await mesh.describeCluster(contextOf(request));
      return {
        ...view,
        nodes: view.nodes.map(({ id, processId, ...rest }) => ({ id, boot: processId, ...rest })),
      };
    },
  );

  app.post(
    '/admin/cluster/drain',
    adminSchema('Move all shards and mailbox messages off a node; by default, off this one', {
      body: z.strictObject({ node: z.string().optional() }),
      response: { 200: status('drained').extend({ node: z.string() }) },
    }),
    async (request) => ({
      status: 'drained' as const,
      node: await mesh.drain(contextOf(request), request.body.node),
    }),
  );
};
