import { toBatches } from '../actors/topics/log/batch.js';
import { partitionAddress, topicAddress } from '../actors/topics/protocol.js';
import { partitionOf } from '../actors/topics/topic.js';
import { groupBy } from '../model/collections.js';
import { hasCode, MeshError } from '../model/errors.js';
import type { MeshEvent } from '../model/event/index.js';
import { checkTopicName } from '../model/names.js';
import type { Topic } from '../model/topic.js';
import type { RequestContext } from '../security/gate.js';
import { type Core, topicNotFound, useTopic } from './core.js';
import { Intake } from './intake.js';
import { type LiteTopic, useLiteTopic } from './lite-topic.js';
import { PublishSession, type Send } from './publish-session.js';

/** Where each event of a publish is, in their order. */
export interface Receipt {
  readonly partitions: readonly number[];
  readonly offsets: readonly number[];
  /** The places of the events that had been stored before. */
  readonly duplicates: readonly number[];
}

/** The two steps of a publish. See `PublishSession.publish`. */
interface Steps<Target, Result> {
  readonly find: () => Target | Promise<Target>;
  readonly store: (target: Target, send: Send) => Promise<Result>;
}

/** Every way in for events. Each resolves only once they are on disk. */
export class Publishing {
  readonly #core: Core;
  readonly #intake: Intake;

  constructor(core: Core) {
    this.#core = core;
    this.#intake = new Intake(core);
  }

  openSession(): PublishSession {
    return new PublishSession(this.#core.uniqueId);
  }

  async publish(
    context: RequestContext,
    name: string,
    events: readonly MeshEvent[],
    session: PublishSession,
  ): Promise<Receipt> {
    const { catalog, autoCreate } = this.#core;
    const attempt = () =>
      this.#admit(context, events, session, {
        // A partition knows if its topic was deleted, so the usual publish needs no fresh catalog.
        find: () =>
          catalog.topic(context.tenant, name) ?? useTopic(this.#core, context.tenant, name),
        store: (topic, send) => this.#append(topic, events, send),
      });
    const isStillAlone = session.nextIsAlone();
    try {
      return await attempt();
    } catch (error) {
      if (!hasCode(error, 'TOPIC_NOT_FOUND')) throw error;
      await catalog.fresh();
      if (!autoCreate && !catalog.topic(context.tenant, name)) throw error;
      // Among other publishes a second attempt would lose its place.
      if (!isStillAlone()) {
        throw new MeshError('UNAVAILABLE', 'the topic was deleted meanwhile; publish again');
      }
      session.resume();
      return attempt();
    }
  }

  /** Confirms from this node's mailbox, without waiting for the topic's owners. */
  async publishLocally(
    context: RequestContext,
    name: string,
    events: readonly MeshEvent[],
    session: PublishSession,
  ): Promise<void> {
    const { catalog, node, autoCreate } = this.#core;
    await this.#admit(context, events, session, {
      find() {
        checkTopicName(name);
        if (!autoCreate && !catalog.topic(context.tenant, name)) throw topicNotFound(name);
        return topicAddress(context.tenant, name);
      },
      store: (address, send) => send(address, () => node.mail(address, events)),
    });
  }

  async publishLite(
    context: RequestContext,
    lite: LiteTopic,
    events: readonly MeshEvent[],
    { session, keepRepeats }: { session: PublishSession; keepRepeats?: boolean },
  ): Promise<void> {
    const { node } = this.#core;
    await this.#admit(context, events, session, {
      find: () => useLiteTopic(this.#core, context.tenant, lite),
      store: (address, send) =>
        send(address, (chain) =>
          node.ask(address, 'append', { batches: toBatches(events), keepRepeats, chain }),
        ),
    });
  }

  /** Resolves if the caller could publish to this lite topic. */
  async checkLite(context: RequestContext, lite: LiteTopic): Promise<void> {
    this.#core.gate.check(context, 'PUBLISH');
    await useLiteTopic(this.#core, context.tenant, lite);
  }

  async #admit<Target, Result>(
    context: RequestContext,
    events: readonly MeshEvent[],
    session: PublishSession,
    { find, store }: Steps<Target, Result>,
  ): Promise<Result> {
    // Before the session, since a publish takes memory while it waits for its turn too.
    const release = this.#intake.reserve(events);
    if (!release) {
      session.fail();
      throw new MeshError('OVERLOADED', 'too many events are waiting to be stored; slow down');
    }
    const prepare = async () => {
      this.#core.gate.check(context, 'PUBLISH');
      await this.#intake.checkDisk();
      return find();
    };
    return session.publish(prepare, store).finally(release);
  }

  async #append(topic: Topic, events: readonly MeshEvent[], send: Send): Promise<Receipt> {
    const partitions = events.map((event) => partitionOf(event, topic));
    const offsets = new Array<number>(events.length);
    const duplicates: number[] = [];
    const placesByPartition = groupBy(events.keys(), (place) => partitions[place] ?? 0);

    const appends = Array.from(placesByPartition, async ([partition, places]) => {
      const address = partitionAddress(topic, partition);
      const batches = toBatches(places.map((place) => events[place] as MeshEvent));
      const appended = await send(address, (chain) =>
        this.#core.node.ask(address, 'append', { batches, chain }),
      );
      places.forEach((place, index) => (offsets[place] = appended.offsets[index] ?? -1));
      for (const index of appended.duplicates) duplicates.push(places[index] ?? -1);
    });
    await Promise.all(appends);
    return { partitions, offsets, duplicates: duplicates.sort((a, b) => a - b) };
  }
}
