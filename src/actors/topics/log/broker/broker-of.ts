import { MeshError } from '../../../../model/errors.js';
import type { ActorBroker } from '../../../../storage/ports/index.js';
import type { ActorContext } from '../../../runtime/actor.js';

export function brokerOf({ storage }: Pick<ActorContext, 'storage'>): ActorBroker {
  if (storage.broker) return storage.broker;
  throw new MeshError(
    'UNAVAILABLE',
    'this topic is in a broker, but this node has no storage.type for one',
  );
}
