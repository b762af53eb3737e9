import type { ActorNode } from '../actors/node.js';
import { toBatches } from '../actors/topics/log/batch.js';
import { partitionAddress, topicAddress } from '../actors/topics/protocol.js';
import { partitionOf } from '../actors/topics/topic.js';
import { groupBy } from '../lib/collections.js';
import { hasCode, MeshError } from '../model/errors.js';
import type { MeshEvent } from '../model/event/index.js';
import type { Decode } from '../model/framing.js';
import { checkTopicName } from '../model/names.js';
import type { Topic } from '../model/topic.js';
import { Admission, type AdmissionDependencies } from './admission.js';
import { checkDecodable } from './decodable.js';
import type { PublishSession, SendInOrder } from './session.js';
import {
  type LiteTopic,
  type TopicLookup,
  topicNotFound,
  useLiteTopic,
  useTopic,
} from './topics.js';

interface WriterDependencies extends AdmissionDependencies, TopicLookup {
  readonly node: Pick<ActorNode, 'ask' | 'mail'>;
  readonly decode: Decode;
}

/** Where each event of a publish is, in their order. */
export interface PublishReceipt {
  readonly partitions: readonly number[];
  readonly offsets: readonly number[];
  /** The indexes of the events that had been stored before. */
  readonly duplicates: readonly number[];
}

export interface PublishWrite {
  readonly tenant: string;
  readonly events: readonly MeshEvent[];
  readonly session: PublishSession;
  /** For protocols whose ids are not unique: stores even what looks like a retry. */
  readonly keepRepeats?: boolean;
  /** Runs in the session's order, before any storage is touched, and may refuse the write. */
  readonly admit?: () => Promise<unknown>;
  /** Runs after that. If it gives a receipt, it has taken the events, and the topic gets none. */
  readonly intercept?: () => Promise<PublishReceipt | undefined>;
}

/** The two steps of a publish. See `PublishSession.publish`. */
interface PublishSteps<Target, Result> {
  readonly find: () => Target | Promise<Target>;
  readonly store: (target: Target, send: SendInOrder) => Promise<Result>;
}

/** Gets events onto the disk. It passes no gate, so it is not within the reach of ingress. */
export class EventWriter {
  readonly #deps: WriterDependencies;
  readonly #admission: Admission;

  constructor(deps: WriterDependencies) {
    this.#deps = deps;
    this.#admission = new Admission(deps);
  }

  checkDisk(): Promise<void> {
    return this.#admission.checkDisk();
  }

  async toTopic(name: string, write: PublishWrite): Promise<PublishReceipt> {
    const { catalog, autoCreate, decode } = this.#deps;
    const { tenant, events, session } = write;
    const steps: PublishSteps<Topic, PublishReceipt> = {
      find: async () => {
        // A partition knows if its topic was deleted, so the usual publish needs no fresh catalog.
        const topic = catalog.topic(tenant, name) ?? (await useTopic(this.#deps, tenant, name));
        if (topic.framing?.validate) await checkDecodable(decode, tenant, topic.framing, events);
        return topic;
      },
      store: (topic, send) => this.#append(topic, write, send),
    };
    const isStillAlone = session.nextIsAlone();
    try {
      return await this.#run(write, steps);
    } catch (error) {
      if (!hasCode(error, 'TOPIC_NOT_FOUND')) throw error;
      await catalog.fresh();
      if (!autoCreate && !catalog.topic(tenant, name)) throw error;
      // Among other publishes a second attempt would lose its position.
      if (!isStillAlone()) {
        throw new MeshError('UNAVAILABLE', 'the topic was deleted meanwhile; publish again');
      }
      session.resume();
      return this.#run({ ...write, admit: undefined }, steps);
    }
  }

  /** Confirms from this node's mailbox, without waiting for the topic's owners. */
  async toMailbox(name: string, write: PublishWrite): Promise<undefined> {
    const { catalog, node, autoCreate, decode } = this.#deps;
    const { tenant, events } = write;
    await this.#run(write, {
      async find() {
        checkTopicName(name);
        const topic = catalog.topic(tenant, name);
        if (!autoCreate && !topic) throw topicNotFound(name);
        if (topic?.framing?.validate) await checkDecodable(decode, tenant, topic.framing, events);
        return topicAddress(tenant, name);
      },
      store: (address, send) => send(address, () => node.mail(address, events)),
    });
  }

  async toLite(lite: LiteTopic, write: PublishWrite): Promise<undefined> {
    const { node } = this.#deps;
    const { keepRepeats } = write;
    await this.#run(write, {
      find: () => useLiteTopic(this.#deps, write.tenant, lite),
      store(address, send) {
        const batches = toBatches(write.events);
        return send(address, (chain) =>
          node.ask(address, 'append', { batches, keepRepeats, chain }),
        );
      },
    });
  }

  async #run<Target, Result>(
    { events, session, admit, intercept }: PublishWrite,
    { find, store }: PublishSteps<Target, Result>,
  ): Promise<Result | PublishReceipt> {
    // Before the session, since a publish takes memory while it waits for its turn too.
    const release = this.#admission.reserve(events);
    if (!release) {
      session.fail();
      throw new MeshError('OVERLOADED', 'too many events are waiting to be stored; slow down');
    }
    const prepare = async () => {
      await admit?.();
      await this.#admission.checkDisk();
      const receipt = intercept && (await intercept());
      return receipt ? { receipt } : { target: await find() };
    };
    return session
      .publish(prepare, async (found, send) => found.receipt ?? store(found.target, send))
      .catch((error: unknown) => {
        throw hasCode(error, 'STORAGE_FULL') ? new MeshError('DISK_FULL', error.message) : error;
      })
      .finally(release);
  }

  async #append(
    topic: Topic,
    { events, keepRepeats }: PublishWrite,
    send: SendInOrder,
  ): Promise<PublishReceipt> {
    const partitions = events.map((event) => partitionOf(event, topic));
    const offsets = new Array<number>(events.length);
    const duplicates: number[] = [];
    const indexesByPartition = groupBy(events.keys(), (at) => partitions[at] ?? 0);

    const appends = Array.from(indexesByPartition, async ([partition, indexes]) => {
      const address = partitionAddress(topic, partition);
      const batches = toBatches(indexes.map((at) => events[at] as MeshEvent));
      const appended = await send(address, (chain) =>
        this.#deps.node.ask(address, 'append', { batches, keepRepeats, chain }),
      );
      indexes.forEach((at, index) => (offsets[at] = appended.offsets[index] ?? -1));
      for (const index of appended.duplicates) duplicates.push(indexes[index] ?? -1);
    });
    await Promise.all(appends);
    return { partitions, offsets, duplicates: duplicates.sort((a, b) => a - b) };
  }
}
