import { z } from 'zod';
import { contextOf, type Routes } from '../routing.js';
import { deadLetterRoutes } from './dead-letters.js';
import { adminSchema } from './schema.js';
import { subscriptionRoutes } from './subscriptions.js';
import { topicRoutes } from './topics.js';

const cluster = z.object({
  nodes: z.array(z.object({ id: z.string(), boot: z.string(), workers: z.int() })).readonly(),
  shards: z
    .array(z.object({ shard: z.int(), node: z.string(), worker: z.int(), epoch: z.int() }))
    .readonly(),
});

export const adminRoutes: Routes = (app, mesh) => {
  app.addHook('onRequest', (request, _reply, done) => {
    mesh.authorize(contextOf(request), 'ADMIN');
    done();
  });
  topicRoutes(app, mesh);
  subscriptionRoutes(app, mesh);
  deadLetterRoutes(app, mesh);
  app.get(
    '/admin/cluster',
    adminSchema('The nodes, and who owns each shard', { response: { 200: cluster } }),
    (request) => mesh.describeCluster(contextOf(request)),
  );
};
