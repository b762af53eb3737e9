import type { ActorNode } from '../actors/node.js';
import type { Catalog } from '../actors/topics/catalog.js';
import type { Clock } from '../lib/clock.js';

/** What it takes to find topics and subscriptions, and to ask their actors. */
export interface DeliveryDependencies {
  readonly node: Pick<ActorNode, 'ask'>;
  readonly catalog: Catalog;
  readonly clock: Clock;
}
