import { contextOf, type Routes } from '../routing.js';
import { clusterRoutes } from './cluster.js';
import { deadLetterRoutes } from './dead-letters.js';
import { subscriptionRoutes } from './subscriptions.js';
import { topicRoutes } from './topics.js';

export const adminRoutes: Routes = (app, mesh) => {
  app.addHook('onRequest', (request, _reply, done) => {
    mesh.authorize(contextOf(request), 'ADMIN');
    done();
  });
  topicRoutes(app, mesh);
  subscriptionRoutes(app, mesh);
  deadLetterRoutes(app, mesh);
  clusterRoutes(app, mesh);
};
