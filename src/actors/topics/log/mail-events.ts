import type { ActorContext } from '../../runtime/actor.js';
import { type IncomingEvent, topicAddress } from '../protocol.js';

/**
 * Mails events to a topic of the actor's tenant. A broker may refuse an event for good, so there
 * each has a message of its own and holds up no other. Elsewhere they share one, which is faster.
 */
export function mailEvents(context: ActorContext, topic: string, events: IncomingEvent[]): void {
  const target = topicAddress(context.tenant, topic);
  if (context.storage.broker) for (const event of events) context.mail(target, [event]);
  else if (events.length > 0) context.mail(target, events);
}
