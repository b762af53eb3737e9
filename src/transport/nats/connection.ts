import {
  createInbox,
  Events,
  headers as createHeaders,
  type Msg,
  type NatsConnection,
  type Status,
} from 'nats';
import { deferred, ignore, settlesWithin } from '../../lib/async.js';
import { systemClock as clock } from '../../lib/clock.js';
import { messageOf } from '../../lib/errors.js';
import type { Logger } from '../../lib/logger.js';
import { MeshError } from '../../model/errors.js';
import type { Bus } from '../bus.js';
import { dial } from './dial.js';
import { checkServer, type NatsSettings } from './settings.js';

/** Room for a subject and a few headers, which count towards the server's `max_payload`. */
const HEADER_ROOM_BYTES = 1024;
const FLUSH_TIMEOUT_MS = 1000;
const STATUS_NO_RESPONDERS = 503;

export interface NatsReply {
  readonly bytes: Uint8Array;
  /** 0 for an ordinary message. */
  readonly status: number;
  header(name: string): string;
}

export interface NatsRequest {
  readonly subject: string;
  readonly bytes: Uint8Array;
  readonly headers?: Readonly<Record<string, string>>;
  readonly timeoutMs: number;
  /** For a request with many replies. By default the first is the last. */
  readonly isLast?: (reply: NatsReply) => boolean;
}

interface PendingRequest {
  readonly subject: string;
  readonly receive: (reply: NatsReply) => void;
  readonly reject: (error: MeshError) => void;
}

function unavailable(cause: string): MeshError {
  return new MeshError('UNAVAILABLE', `NATS ${cause}; try again`);
}

function toReply({ data, headers }: Msg): NatsReply {
  return { bytes: data, status: headers?.code ?? 0, header: (name) => headers?.get(name) ?? '' };
}

/** A node's one connection to NATS. Only this folder knows the client library. */
export class Nats implements Bus {
  readonly #connection: NatsConnection;
  readonly #logger: Logger;
  /** Keeps two meshes on one NATS apart. */
  readonly prefix: string;
  readonly #inbox = createInbox();
  readonly #pending = new Map<string, PendingRequest>();
  readonly #failure = deferred<MeshError>();
  #requests = 0;
  #outages = 0;
  #maxPayload: number;
  #isConnected = true;
  /** Set once the server has refused a subscription, which the client then drops for good. */
  #subscriptionDenial: MeshError | undefined;

  private constructor(connection: NatsConnection, cluster: string, logger: Logger) {
    this.#connection = connection;
    this.#logger = logger;
    this.prefix = `actormesh.${cluster}`;
    this.#maxPayload = connection.info?.max_payload ?? 0;
    connection.subscribe(`${this.#inbox}.*`, {
      callback: (error, message) => {
        if (!error) this.#pending.get(message.subject)?.receive(toReply(message));
      },
    });
    void this.#followStatus();
    void connection.closed().then((error) => {
      if (error)
        this.#failure.resolve(
          new MeshError('CANNOT_JOIN', `NATS closed the connection: ${error.message}`),
        );
    });
  }

  static async connect(settings: NatsSettings, logger: Logger, deadlineMs: number): Promise<Nats> {
    const nats = new Nats(await dial(settings, logger, deadlineMs), settings.cluster, logger);
    const refusal = checkServer(nats.#connection.info);
    if (!refusal) return nats;
    await nats.close();
    throw refusal;
  }

  get maxPayload(): number {
    return this.#maxPayload - HEADER_ROOM_BYTES;
  }

  get outages(): number {
    return this.#outages;
  }

  /** Of the server that it is connected to, or last was. */
  get serverId(): string {
    return this.#connection.info?.server_id ?? '';
  }

  /** Whether the server is one of several. */
  get isClustered(): boolean {
    return this.#connection.info?.cluster !== undefined;
  }

  /** Resolves if the connection is lost for good. */
  get failed(): Promise<MeshError> {
    return this.#failure.promise;
  }

  /** While there is no connection the message is dropped, as it would be on the way. */
  publish(subject: string, bytes: Uint8Array): void {
    if (this.#isConnected) this.#connection.publish(`${this.prefix}.${subject}`, bytes);
  }

  subscribe(subject: string, receive: (bytes: Uint8Array, reply: NatsReply) => void): () => void {
    const subscription = this.#connection.subscribe(`${this.prefix}.${subject}`, {
      callback: (error, message) => {
        if (!error) receive(message.data, toReply(message));
      },
    });
    return () => subscription.unsubscribe();
  }

  afterBatch(callback: () => void): void {
    setImmediate(callback);
  }

  /**
   * Resolves to the replies; the subject is taken as it is. Unlike the library's own request, it
   * fails as soon as the connection drops. A failure leaves the outcome unknown.
   */
  request({
    subject,
    bytes,
    headers = {},
    timeoutMs,
    isLast = () => true,
  }: NatsRequest): Promise<NatsReply[]> {
    if (this.#subscriptionDenial) return Promise.reject(this.#subscriptionDenial);
    if (!this.#isConnected) return Promise.reject(unavailable('cannot be reached'));
    const inbox = `${this.#inbox}.${++this.#requests}`;
    const replies: NatsReply[] = [];
    const { promise, resolve, reject } = deferred<NatsReply[]>();
    const fail = (cause: string) => reject(unavailable(cause));
    const cancel = clock.after(timeoutMs, () => fail('did not answer in time'));
    const receive = (reply: NatsReply) => {
      replies.push(reply);
      if (reply.status === STATUS_NO_RESPONDERS) fail('has no leader for this data at the moment');
      else if (isLast(reply)) resolve(replies);
    };
    this.#pending.set(inbox, { subject, receive, reject });

    const entries = Object.entries(headers);
    const sent = entries.length > 0 ? createHeaders() : undefined;
    for (const [name, value] of entries) sent?.set(name, value);
    try {
      this.#connection.publish(subject, bytes, { reply: inbox, headers: sent });
    } catch (error) {
      // As when the bytes were cut to size for an earlier server, with a larger `max_payload`.
      fail(`did not take a request (${messageOf(error)})`);
    }
    return promise.finally(() => {
      cancel();
      this.#pending.delete(inbox);
    });
  }

  async close(): Promise<void> {
    if (this.#isConnected) await settlesWithin(clock, FLUSH_TIMEOUT_MS, this.#connection.flush());
    this.#onDisconnect();
    await this.#connection.close().catch(ignore);
  }

  #onDisconnect(): void {
    this.#isConnected = false;
    this.#outages += 1;
    for (const { reject } of this.#pending.values()) reject(unavailable('was disconnected'));
  }

  /** The server only reports a denial, and leaves the request without an answer. */
  #onDenied({ operation, subject }: NonNullable<Status['permissionContext']>): void {
    const verb = operation === 'publish' ? 'publish' : 'subscribe';
    const denial = new MeshError(
      'CANNOT_JOIN',
      `NATS does not let this user ${verb} to ${subject}`,
    );
    this.#logger.error({ operation, subject }, 'NATS denied a subject to this user');
    if (verb === 'subscribe') this.#failure.resolve((this.#subscriptionDenial ??= denial));
    for (const pending of this.#pending.values())
      if (this.#subscriptionDenial || pending.subject === subject) pending.reject(denial);
  }

  async #followStatus(): Promise<void> {
    for await (const { type, data: server, permissionContext } of this.#connection.status()) {
      if (type === Events.Disconnect) {
        this.#onDisconnect();
        this.#logger.warn({ server }, 'lost the connection to NATS');
      } else if (type === Events.Reconnect) {
        const refusal = checkServer(this.#connection.info);
        if (refusal) {
          this.#failure.resolve(refusal);
          return;
        }
        this.#maxPayload = this.#connection.info?.max_payload ?? this.#maxPayload;
        this.#isConnected = true;
        this.#logger.info({ server }, 'connected to NATS again');
      } else if (permissionContext) {
        this.#onDenied(permissionContext);
      } else if (type === Events.Error) {
        this.#logger.error({ cause: server }, 'NATS reported an error');
      }
    }
  }
}
