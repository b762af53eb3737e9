import { Tracer } from '../../model/trace.js';
import { Acl } from '../../security/gate/acl.js';
import type { ActorKind, ActorDependencies } from '../runtime/actor.js';
import { Catalog } from './catalog.js';
import type {
  TopicsNotice,
  GivenDependencies,
  TopicsSettings,
  TopicsDependencies,
} from './dependencies.js';
import { startLite } from './lite/lite.js';
import { EventCache } from './log/event-cache.js';
import { Partition } from './partition/partition.js';
import { startRequest } from './request.js';
import { SubscriptionActor } from './subscription/subscription.js';
import { startTopic } from './topic.js';

/** Lite topics and requests come in great numbers, and are cheap to start again. */
const BRIEF_MS = 1000;

export function topicKinds(
  deps: ActorDependencies,
  settings: TopicsSettings,
  parts: GivenDependencies,
): ActorKind[] {
  const { storage, clock, meter, onNotice } = deps;
  const { sampleRatio } = settings;
  let acl = new Acl({ acl: [] });
  const setup: TopicsDependencies = {
    ...settings,
    catalog: new Catalog(storage.meta),
    cache: new EventCache(),
    windowMemory: { bytes: 0 },
    ...parts,
    acl: () => acl,
    tracer:
      sampleRatio === undefined
        ? undefined
        : new Tracer(clock, sampleRatio, (span) => meter.span(span)),
  };
  onNotice((notice) => {
    acl = new Acl(notice as TopicsNotice, setup.catalog);
    setup.catalog.announce();
  });
  const { passivateAfterMs } = settings;
  const briefMs = Math.min(BRIEF_MS, passivateAfterMs);
  return [
    {
      name: 'partition',
      keepsState: true,
      passivateAfterMs,
      start: (context) => Partition.start(context, setup),
    },
    {
      name: 'topic',
      keepsState: false,
      asksOthers: true,
      passivateAfterMs: briefMs,
      start: (context) => startTopic(context, setup),
    },
    {
      name: 'subscription',
      keepsState: true,
      asksOthers: true,
      passivateAfterMs,
      start: (context) => new SubscriptionActor(context, setup),
    },
    {
      name: 'lite',
      keepsState: true,
      passivateAfterMs: briefMs,
      start: (context) => startLite(context, setup),
    },
    { name: 'request', keepsState: false, passivateAfterMs: briefMs, start: startRequest },
  ];
}
