import { type ServerDuplexStream, status as grpcStatus } from '@grpc/grpc-js';
import { entryOf } from '../../../lib/collections.js';
import type { RequestContext } from '../../../mesh/index.js';
import { PushConsumer, type ConsumerPush } from '../common/consumer.js';
import { failureOf, type AdapterDependencies } from '../common/dependencies.js';
import { AdapterPublisher } from '../common/publisher.js';
import { clientKeyOf, identify } from './callers.js';
import {
  FAILED,
  type RequestTypes,
  type ProtoSchema,
  type ResponseStatus,
  statusOf,
  SUCCESS,
} from './schema.js';

/** Replies that one stream may have under way. Past it, the stream is not read until they are done. */
const REPLIES_MAX = 64;

/** The consumers of this node's streams, by `clientKeyOf`. */
export type ConsumersByClient = Map<string, Set<PushConsumer>>;

interface StreamClient {
  readonly key: string;
  readonly consumer: PushConsumer;
  readonly publisher: AdapterPublisher;
}

/** One call of `subscribeStream`. Its first message says who the client is, and its group. */
export class SubscribeStream<R extends RequestTypes> {
  readonly #deps: AdapterDependencies;
  readonly #schema: ProtoSchema<R>;
  readonly #streams: ConsumersByClient;
  readonly #call: ServerDuplexStream<R['subscription'], object>;
  #client: StreamClient | undefined;
  readonly #replies: Promise<void>[] = [];
  #handling = Promise.resolve();
  #isClosed = false;

  constructor(
    deps: AdapterDependencies,
    schema: ProtoSchema<R>,
    streams: ConsumersByClient,
    call: ServerDuplexStream<R['subscription'], object>,
  ) {
    this.#deps = deps;
    this.#schema = schema;
    this.#streams = streams;
    this.#call = call;
  }

  serve(): void {
    const call = this.#call;
    call.once('cancelled', () => void this.#close());
    // Each message is done with before the next is read, so a client cannot queue them up here.
    call.on('data', (message: R['subscription']) => {
      call.pause();
      this.#handling = this.#handle(message).then(() => void call.resume());
    });
    call.once('end', () => void this.#handling.then(() => this.#close()));
  }

  async #handle(message: R['subscription']): Promise<void> {
    const { mesh, logger } = this.#deps;
    if (this.#isClosed) return;
    try {
      const client =
        this.#client ??
        this.#admit(message, await identify(mesh, this.#call, this.#schema.senderOf(message)));
      if (!client) return;
      if (this.#schema.isReply(message)) {
        if (this.#replies.push(this.#reply(client, message)) >= REPLIES_MAX)
          await Promise.all(this.#replies.splice(0));
        return;
      }
      await client.consumer.subscribe(this.#schema.subscriptionIn(message).items);
      client.consumer.listen();
      await this.#notify(SUCCESS);
    } catch (error) {
      const failure = failureOf(error, logger);
      // The SDKs show a stream's status to nobody.
      logger.info({ reason: failure.reason }, "a gRPC client's subscription was refused");
      await this.#notify(statusOf(failure, FAILED.subscribe));
      if (!this.#client) await this.#close();
    }
  }

  #admit(first: R['subscription'], context: RequestContext): StreamClient | undefined {
    if (this.#isClosed) return undefined;
    const sender = this.#schema.senderOf(first);
    const key = clientKeyOf(this.#call, context, sender);
    const consumer: PushConsumer = new PushConsumer(this.#deps, context, sender.group, {
      send: (push) => this.#push(consumer, push, first),
      hangUp: (why) =>
        void this.#close(
          why === 'stuck' ? 'the client is not reading' : 'the mesh has ended the stream',
        ),
    });
    entryOf(this.#streams, key, () => new Set()).add(consumer);
    return (this.#client = {
      key,
      consumer,
      publisher: new AdapterPublisher(this.#deps.mesh, context),
    });
  }

  /** Released clients never ack, so an event counts as delivered once the connection has taken it. */
  #push(
    consumer: PushConsumer,
    { serial, item, json }: ConsumerPush,
    first: R['subscription'],
  ): void {
    const call = this.#call;
    call.write(this.#schema.messageOf(json, item.topic, first), (error?: Error | null) => {
      if (!error && !call.cancelled) consumer.ack(serial);
    });
  }

  /** A listener may return a reply to any event, so one that nobody waits for is nothing unusual. */
  async #reply({ publisher }: StreamClient, message: R['subscription']): Promise<void> {
    const { mesh, logger } = this.#deps;
    try {
      await publisher.reply(this.#schema.replyIn(message, mesh.limits));
    } catch (error) {
      logger.debug(
        { reason: failureOf(error, logger).reason },
        "a gRPC client's reply was dropped",
      );
    }
  }

  async #notify(status: ResponseStatus): Promise<void> {
    if (this.#isClosed) return;
    await new Promise((resolve) => this.#call.write(this.#schema.notice(status), resolve));
  }

  /** What was not yet written goes back to the group, at no cost in attempts. */
  async #close(failure?: string): Promise<void> {
    if (this.#isClosed) return;
    this.#isClosed = true;
    if (this.#client) {
      const { key, consumer } = this.#client;
      const others = this.#streams.get(key);
      if (others?.delete(consumer) && others.size === 0) this.#streams.delete(key);
      await consumer.close(false);
    }
    if (failure === undefined) this.#call.end();
    else this.#call.emit('error', { code: grpcStatus.UNAVAILABLE, details: failure });
  }
}
