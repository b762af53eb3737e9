import { type ServerDuplexStream, status as grpcStatus } from '@grpc/grpc-js';
import { unshared } from '../../../lib/bytes.js';
import { entryOf } from '../../../lib/collections.js';
import { BACKED_UP_BYTES } from '../../send-buffers.js';
import { PushConsumer } from '../common/consumer.js';
import { failureOf, type AdapterDependencies } from '../common/dependencies.js';
import { AdapterPublisher } from '../common/publisher.js';
import { limitsOf } from './call-limits.js';
import { clientKeyOf, identify } from './callers.js';
import { FAILED, type ProtoSchema, type ResponseStatus, statusOf, SUCCESS } from './schema.js';

/** Replies that one stream may have under way. Past it, the stream is not read until they are done. */
const REPLIES_MAX = 64;

/** The consumers of this node's streams, by `clientKeyOf`. */
export type ConsumersByClient = Map<string, Set<PushConsumer>>;

/** One call of `subscribeStream`. Its first message says who the client is, and its group. */
export function serveStream(
  deps: AdapterDependencies,
  schema: ProtoSchema,
  streams: ConsumersByClient,
  call: ServerDuplexStream<object, object>,
): void {
  const { mesh, logger } = deps;
  const replies: Promise<void>[] = [];
  let client: { key: string; consumer: PushConsumer; publisher: AdapterPublisher } | undefined;
  let handling = Promise.resolve();
  let isClosed = false;

  call.once('cancelled', () => void close());
  // Each message is done with before the next is read, so a client cannot queue them up here.
  call.on('data', (message: object) => {
    call.pause();
    handling = handle(message).then(() => void call.resume());
  });
  call.once('end', () => void handling.then(() => close()));

  async function handle(message: object): Promise<void> {
    if (isClosed) return;
    try {
      if (!client) await admit(message);
      if (!client) return;
      if (schema.isReply(message)) {
        if (replies.push(reply(client.publisher, message)) >= REPLIES_MAX)
          await Promise.all(replies.splice(0));
        return;
      }
      await client.consumer.subscribe(schema.subscriptionIn(message).items);
      client.consumer.listen();
      await notify(SUCCESS);
    } catch (error) {
      const failure = failureOf(error, logger);
      // The SDKs show a stream's status to nobody.
      logger.info({ reason: failure.reason }, "a gRPC client's subscription was refused");
      await notify(statusOf(failure, FAILED.subscribe));
      if (!client) await close();
    }
  }

  async function admit(first: object): Promise<void> {
    const sender = schema.senderOf(first);
    const context = await identify(mesh, call, sender);
    if (isClosed) return;
    const key = clientKeyOf(call, context, sender);
    const limits = limitsOf(call);
    const { sendBuffer } = limits;
    let unsentBytes = 0;
    const isBackedUp = () => unsentBytes > BACKED_UP_BYTES;
    const consumer: PushConsumer = new PushConsumer(deps, context, sender.group, {
      // Released clients never ack, so an event counts as delivered once the connection has taken it.
      send(serial, { topic }, json) {
        const message = schema.messageOf(unshared(json), topic, first);
        const byteLength = json.length;
        const release = sendBuffer.hold({ byteLength });
        unsentBytes += byteLength;
        call.write(message, (error?: Error | null) => {
          const wasBackedUp = isBackedUp();
          release();
          unsentBytes -= byteLength;
          if (error || call.cancelled || limits.isReset()) return;
          consumer.ack(serial);
          if (wasBackedUp && !isBackedUp()) consumer.refresh();
        });
      },
      sendBuffer,
      isBackedUp,
      hangUp: (why) =>
        void close(why === 'stuck' ? 'the client is not reading' : 'the mesh has ended the stream'),
    });
    entryOf(streams, key, () => new Set()).add(consumer);
    client = { key, consumer, publisher: new AdapterPublisher(mesh, context) };
  }

  /** A listener may return a reply to any event, so one that nobody waits for is nothing unusual. */
  async function reply(publisher: AdapterPublisher, message: object): Promise<void> {
    try {
      await publisher.reply(schema.replyIn(message, mesh.limits));
    } catch (error) {
      const { reason } = failureOf(error, logger);
      logger.debug({ reason }, "a gRPC client's reply was dropped");
    }
  }

  async function notify(status: ResponseStatus): Promise<void> {
    if (isClosed) return;
    await new Promise((resolve) => call.write(schema.notice(status), resolve));
  }

  /** What was not yet written goes back to the group, at no cost in attempts. */
  async function close(failure?: string): Promise<void> {
    if (isClosed) return;
    isClosed = true;
    if (client) {
      const { key, consumer } = client;
      const others = streams.get(key);
      if (others?.delete(consumer) && others.size === 0) streams.delete(key);
      await consumer.close(false);
    }
    if (failure === undefined) call.end();
    else call.emit('error', { code: grpcStatus.UNAVAILABLE, details: failure });
  }
}
