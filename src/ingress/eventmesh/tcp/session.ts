import { z } from 'zod';
import type { RequestContext } from '../../../mesh/index.js';
import { hasCode, MeshError } from '../../../model/errors.js';
import type { BodyType } from '../../../model/eventmesh/message.js';
import { validFields } from '../../../model/validate.js';
import { parseJson } from '../../json.js';
import { type ConsumerConnection, PushConsumer } from '../common/consumer.js';
import { failureOf, type AdapterDependencies } from '../common/dependencies.js';
import { itemsSchema, type SubscriptionItem } from '../common/items.js';
import { AdapterPublisher } from '../common/publisher.js';
import { bodyAs, eventIn, failureBody, pushBody, typeOf } from './bodies.js';
import type { TcpFrame } from './codec.js';
import type { FrameSocket } from './frame-socket.js';

const subscription = z.object({ topicList: itemsSchema });
/** Without a list, it means all topics. */
const unsubscription = z.object({ topicList: itemsSchema.nullish() }).nullable();

/** Frames that ask for nothing. */
const IGNORED = /_(?:ACK|RESPONSE|LOGSERVER)$/;

export interface SessionOptions {
  readonly socket: FrameSocket;
  readonly context: RequestContext;
  readonly group: string;
  /** Aborts when the connection closes. */
  readonly signal: AbortSignal;
  readonly hangUp: ConsumerConnection['hangUp'];
}

/** The commands of a client that has said hello. */
export class TcpSession {
  readonly consumer: PushConsumer;
  readonly #deps: AdapterDependencies;
  readonly #options: SessionOptions;
  readonly #publisher: AdapterPublisher;
  readonly #unanswered = new Set<Promise<unknown>>();

  constructor(deps: AdapterDependencies, options: SessionOptions) {
    const { socket, context, group, hangUp } = options;
    this.#deps = deps;
    this.#options = options;
    this.#publisher = new AdapterPublisher(deps.mesh, context);
    this.consumer = new PushConsumer(deps, context, group, {
      send: (serial, item, json) =>
        socket.push(pushCommandOf(item), String(serial), pushBody(json, item.topic)),
      sendBuffer: socket.sendBuffer,
      isBackedUp: () => socket.isBackedUp,
      hangUp,
    });
    socket.onDrain(() => this.consumer.refresh());
  }

  /** Returns a promise if later frames must wait for this one. Publishes overlap. */
  handle(frame: TcpFrame): Promise<void> | undefined {
    const { cmd, seq } = frame.header;
    const { socket } = this.#options;
    switch (cmd) {
      case 'ASYNC_MESSAGE_TO_SERVER':
      case 'BROADCAST_MESSAGE_TO_SERVER':
        this.#overlap(
          this.#answer(frame, `${cmd}_ACK`, () => this.#publisher.publish(this.#eventIn(frame))),
        );
        return;
      case 'REQUEST_TO_SERVER':
        this.#overlap(this.#request(frame));
        return;
      case 'RESPONSE_TO_SERVER':
        this.#overlap(this.#reply(frame));
        return;
      case 'ASYNC_MESSAGE_TO_CLIENT_ACK':
      case 'BROADCAST_MESSAGE_TO_CLIENT_ACK':
      case 'REQUEST_TO_CLIENT_ACK':
        this.consumer.ack(Number(seq));
        return;
      case 'HEARTBEAT_REQUEST':
        socket.send('HEARTBEAT_RESPONSE', seq);
        return;
      case 'LISTEN_REQUEST':
        socket.send('LISTEN_RESPONSE', seq);
        this.consumer.listen();
        return;
      case 'SUBSCRIBE_REQUEST':
        return this.#answer(frame, 'SUBSCRIBE_RESPONSE', () => this.#subscribe(frame));
      case 'UNSUBSCRIBE_REQUEST':
        return this.#answer(frame, 'UNSUBSCRIBE_RESPONSE', () => this.#unsubscribe(frame));
      default:
        if (IGNORED.test(cmd)) return;
        // A client would close the connection on a response whose name it does not know.
        if (!/^(?:HELLO|RECOMMEND|REGISTER|UNREGISTER)_REQUEST$/.test(cmd))
          throw new MeshError('INVALID_REQUEST', 'invalid frame: its command is unknown');
        socket.send(cmd.replace('REQUEST', 'RESPONSE'), seq, undefined, {
          fault: 'invalid',
          reason: `${cmd} is not supported on an open connection`,
        });
        return;
    }
  }

  /** Resolves once each frame so far has had its answer. */
  async answered(): Promise<void> {
    await Promise.all(this.#unanswered);
  }

  #overlap(answering: Promise<void>): void {
    const tracked: Promise<unknown> = answering.then(() => this.#unanswered.delete(tracked));
    this.#unanswered.add(tracked);
  }

  async #answer({ header }: TcpFrame, cmd: string, act: () => Promise<void>): Promise<void> {
    const { socket } = this.#options;
    try {
      await act();
      socket.send(cmd, header.seq);
    } catch (error) {
      socket.send(cmd, header.seq, undefined, failureOf(error, this.#deps.logger));
    }
  }

  async #subscribe({ body }: TcpFrame): Promise<void> {
    const { topicList } = validFields(subscription, parseJson(body, 'the subscription'));
    await this.consumer.subscribe(topicList).catch((error: unknown) => {
      this.#logRefusal(error, 'subscription');
      throw error;
    });
  }

  #unsubscribe({ body }: TcpFrame): Promise<void> {
    const given = validFields(
      unsubscription,
      body.length > 0 ? parseJson(body, 'the subscription') : null,
    );
    return this.consumer.unsubscribe(given?.topicList?.map(({ topic }) => topic));
  }

  async #request(frame: TcpFrame): Promise<void> {
    const { socket, signal } = this.#options;
    const { seq } = frame.header;
    let type: BodyType = 'eventmeshmessage';
    try {
      type = typeOf(frame);
      const request = this.#eventIn(frame);
      const reply = await this.#publisher.request(request, signal);
      socket.send('RESPONSE_TO_CLIENT', seq, bodyAs(type, reply, request.topic));
    } catch (error) {
      // Clients time out by themselves, and would take any response for the reply.
      if (hasCode(error, 'REPLY_TIMEOUT') || signal.aborted) return;
      socket.send(
        'RESPONSE_TO_CLIENT',
        seq,
        failureBody(type),
        failureOf(error, this.#deps.logger),
      );
    }
  }

  async #reply(frame: TcpFrame): Promise<void> {
    try {
      await this.#publisher.reply(this.#eventIn(frame));
    } catch (error) {
      this.#logRefusal(error, 'reply');
    }
  }

  /** A reply has no response, and the Java client does not look at that of a subscription. */
  #logRefusal(error: unknown, what: string): void {
    const { logger } = this.#deps;
    const { reason } = failureOf(error, logger);
    const level = hasCode(error, 'REQUEST_NOT_FOUND') ? 'debug' : 'info';
    logger[level]({ group: this.#options.group, reason }, `a TCP client's ${what} was refused`);
  }

  #eventIn(frame: TcpFrame) {
    return eventIn(frame, this.#deps.mesh.limits);
  }
}

function pushCommandOf({ mode, type }: SubscriptionItem): string {
  if (mode === 'BROADCASTING') return 'BROADCAST_MESSAGE_TO_CLIENT';
  return type === 'SYNC' ? 'REQUEST_TO_CLIENT' : 'ASYNC_MESSAGE_TO_CLIENT';
}
