import { deferred, Serial } from '../../../lib/async.js';
import type { RequestContext, SendBuffer } from '../../../mesh/index.js';
import { MeshError } from '../../../model/errors.js';
import { checkTopicName } from '../../../model/names.js';
import { failureOf, type AdapterDependencies } from './dependencies.js';
import { type Feed, followBroadcast, joinGroup, type FeedSink, WINDOW } from './feeds.js';
import { type SubscriptionItem, TOPICS_MAX } from './items.js';
import { OpenPushes } from './open-pushes.js';

/** A protocol's side of a consumer. */
export interface ConsumerConnection {
  /** `serial` names the push to `ack`. If it throws, the event becomes a dead letter. */
  send(serial: number, item: SubscriptionItem, json: Uint8Array): void;
  readonly sendBuffer: SendBuffer;
  /** Pauses pushes, since a client could ack some without reading them. Call `refresh` on drain. */
  isBackedUp(): boolean;
  /** The connection must close: the mesh has `ended` a feed, or the client is `stuck` on a push. */
  hangUp(why: 'ended' | 'stuck'): void;
}

interface TopicSubscription {
  readonly feed: Feed;
  readonly serials: Set<number>;
  /** Subscribing again replaces the item. */
  readonly current: { item: SubscriptionItem };
}

/** The subscriptions of one TCP connection or gRPC stream. */
export class PushConsumer {
  readonly #deps: AdapterDependencies;
  readonly #context: RequestContext;
  readonly #group: string;
  readonly #connection: ConsumerConnection;
  readonly #pushes: OpenPushes;
  readonly #topics = new Map<string, TopicSubscription>();
  readonly #changes = new Serial();
  #room = deferred();
  #state: 'new' | 'listening' | 'closed' = 'new';

  constructor(
    deps: AdapterDependencies,
    context: RequestContext,
    group: string,
    connection: ConsumerConnection,
  ) {
    this.#deps = deps;
    this.#context = context;
    this.#group = group;
    this.#connection = connection;
    this.#pushes = new OpenPushes(deps, context, () => connection.hangUp('stuck'));
  }

  get isWorking(): boolean {
    return this.#pushes.size > 0;
  }

  has(topic: string): boolean {
    return this.#topics.has(topic);
  }

  subscribe(items: readonly SubscriptionItem[]): Promise<void> {
    return this.#changes.run(async () => {
      for (const { topic } of items) checkTopicName(topic);
      for (const item of items) if (this.#state !== 'closed') await this.#add(item);
    });
  }

  /** Nothing is pushed before this. */
  listen(): void {
    if (this.#state !== 'new') return;
    this.#state = 'listening';
    this.refresh();
  }

  /** Call it when the connection can take more. */
  refresh(): void {
    for (const { feed } of this.#topics.values()) feed.refresh();
    this.#announceRoom();
  }

  ack(serial: number): void {
    this.#pushes.ack(serial);
  }

  /** By default, from all topics. A group keeps its place, as it does in EventMesh. */
  unsubscribe(topics?: readonly string[]): Promise<void> {
    return this.#changes.run(() => this.#remove(topics ?? [...this.#topics.keys()], false));
  }

  /** With `blame` the client dropped its open pushes, and each uses an attempt. Never rejects. */
  async close(blame: boolean): Promise<void> {
    this.#state = 'closed';
    await this.#changes
      .run(() => this.#remove([...this.#topics.keys()], blame))
      .catch((error: unknown) => failureOf(error, this.#deps.logger));
  }

  async #add(item: SubscriptionItem): Promise<void> {
    const { mesh } = this.#deps;
    const { topic, mode } = item;
    const known = this.#topics.get(topic);
    if (known?.current.item.mode === mode) return void (known.current.item = item);
    await this.#remove([topic], false);
    if (this.#topics.size >= TOPICS_MAX)
      throw new MeshError('INVALID_REQUEST', `a connection may have at most ${TOPICS_MAX} topics`);
    const own = { serials: new Set<number>(), current: { item } };
    const sink = this.#sinkFor(own);
    const feed = await (mode === 'CLUSTERING'
      ? joinGroup(mesh, this.#context, { group: this.#group, topic }, sink)
      : followBroadcast(mesh, this.#context, topic, sink));
    this.#topics.set(topic, { ...own, feed });
    feed.refresh();
    this.#announceRoom();
  }

  async #remove(topics: readonly string[], blame: boolean): Promise<void> {
    const removing = topics.map(async (topic) => {
      const subscribed = this.#topics.get(topic);
      if (!subscribed) return;
      this.#topics.delete(topic);
      await this.#pushes.drop(subscribed.serials);
      await subscribed.feed.close(blame);
    });
    await Promise.all(removing);
  }

  #sinkFor({ serials, current }: Omit<TopicSubscription, 'feed'>): FeedSink {
    const isListening = () =>
      this.#state === 'listening' && this.#topics.get(current.item.topic)?.current === current;
    const isReady = () => isListening() && !this.#connection.isBackedUp();
    const hasRoom = () => isReady() && serials.size < WINDOW;
    const onRemoved = (serial: number) => {
      serials.delete(serial);
      if (current.item.mode === 'BROADCASTING') this.#announceRoom();
    };
    return {
      sendBuffer: this.#connection.sendBuffer,
      isReady,
      hasRoom,
      waitForRoom: async (signal) => {
        while (!signal.aborted && !hasRoom()) await this.#room.promise;
      },
      push: (json, lease) => {
        // The feed is about to be closed, which takes this delivery back.
        if (!isListening()) return;
        const serial = this.#pushes.add({ lease, onRemoved: () => onRemoved(serial) });
        serials.add(serial);
        try {
          this.#connection.send(serial, current.item, json);
        } catch (error) {
          this.#pushes.reject(serial, failureOf(error, this.#deps.logger).reason);
        }
      },
      end: () => this.#connection.hangUp('ended'),
    };
  }

  #announceRoom(): void {
    this.#room.resolve();
    this.#room = deferred();
  }
}
