import { liteAddress, partitionAddress, topicAddress } from '../actors/topics/protocol.js';
import { partitionOf } from '../actors/topics/topic.js';
import { groupBy } from '../model/collections.js';
import { hasCode } from '../model/errors.js';
import type { MeshEvent } from '../model/event/index.js';
import { checkTopicName } from '../model/names.js';
import type { Topic } from '../model/topic.js';
import type { RequestContext } from '../security/gate.js';
import { type Core, topicNotFound, useTopic } from './core.js';
import { Intake } from './intake.js';
import { PublishSession } from './publish-session.js';

/** Where each event of a publish is, in their order. */
export interface Receipt {
  readonly partitions: readonly number[];
  readonly offsets: readonly number[];
  /** The places of the events that had been stored before. */
  readonly duplicates: readonly number[];
}

export interface LiteTopic {
  readonly topic: string;
  readonly lite: string;
}

export function checkLiteTopic({ topic, lite }: LiteTopic): void {
  checkTopicName(topic);
  checkTopicName(lite, 'lite');
}

/** Every way in for events. Each resolves only once they are on disk. */
export class Publishing {
  readonly #core: Core;
  readonly #intake: Intake;

  constructor(core: Core) {
    this.#core = core;
    this.#intake = new Intake(core);
  }

  openSession({ stopsOnFailure }: { stopsOnFailure: boolean }): PublishSession {
    return new PublishSession(this.#core.uniqueId(), stopsOnFailure);
  }

  async publish(
    context: RequestContext,
    name: string,
    events: readonly MeshEvent[],
    session: PublishSession,
  ): Promise<Receipt> {
    const { gate, catalog } = this.#core;
    const attempt = async (isCatalogTrusted: boolean) => {
      const { stored } = await session.admit(async () => {
        gate.check(context, 'PUBLISH');
        await this.#intake.checkDisk();
        const known = isCatalogTrusted ? catalog.topic(context.tenant, name) : undefined;
        const topic = known ?? (await useTopic(this.#core, context.tenant, name));
        return { stored: this.#append(topic, events, session) };
      });
      return stored;
    };
    // A partition knows if its topic was deleted, so the usual publish needs no fresh catalog.
    return attempt(true).catch((error: unknown) => {
      if (hasCode(error, 'TOPIC_NOT_FOUND') && this.#core.autoCreate) return attempt(false);
      throw error;
    });
  }

  /** Confirms from this node's mailbox, without waiting for the topic's owners. */
  async publishLocally(
    context: RequestContext,
    name: string,
    events: readonly MeshEvent[],
    session: PublishSession,
  ): Promise<void> {
    const { gate, catalog, node, autoCreate } = this.#core;
    const address = topicAddress(context.tenant, name);
    const { stored } = await session.admit(async () => {
      gate.check(context, 'PUBLISH');
      checkTopicName(name);
      if (!autoCreate && !catalog.topic(context.tenant, name)) throw topicNotFound(name);
      await this.#intake.checkDisk();
      const mail = (refusal?: Promise<never>) =>
        session.send(address, () => refusal ?? node.mail(address, events));
      return { stored: this.#intake.hold(events, mail) };
    });
    await stored;
  }

  async publishLite(
    context: RequestContext,
    lite: LiteTopic,
    events: readonly MeshEvent[],
    { session, keepRepeats }: { session: PublishSession; keepRepeats?: boolean },
  ): Promise<void> {
    const { gate, node } = this.#core;
    const address = liteAddress(context.tenant, lite.topic, lite.lite);
    const { stored } = await session.admit(async () => {
      gate.check(context, 'PUBLISH');
      checkLiteTopic(lite);
      await this.#intake.checkDisk();
      const append = (refusal?: Promise<never>) =>
        session.send(
          address,
          (chain) => refusal ?? node.ask(address, 'append', { events, keepRepeats, chain }),
        );
      return { stored: this.#intake.hold(events, append) };
    });
    await stored;
  }

  #append(topic: Topic, events: readonly MeshEvent[], session: PublishSession): Promise<Receipt> {
    const partitions = events.map((event) => partitionOf(event, topic));
    const offsets = new Array<number>(events.length);
    const duplicates: number[] = [];
    const placesByPartition = groupBy(events.keys(), (place) => partitions[place] ?? 0);

    return this.#intake.hold(events, async (refusal) => {
      const appends = Array.from(placesByPartition, async ([partition, places]) => {
        const address = partitionAddress(topic, partition);
        const own = places.flatMap((place) => events[place] ?? []);
        const appended = await session.send(
          address,
          (chain) => refusal ?? this.#core.node.ask(address, 'append', { events: own, chain }),
        );
        places.forEach((place, index) => (offsets[place] = appended.offsets[index] ?? -1));
        for (const index of appended.duplicates) duplicates.push(places[index] ?? -1);
      });
      await Promise.all(appends);
      return { partitions, offsets, duplicates: duplicates.sort((a, b) => a - b) };
    });
  }
}
