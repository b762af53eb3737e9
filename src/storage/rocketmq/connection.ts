import { createHmac } from 'node:crypto';
import { connect, type Socket } from 'node:net';
import { z } from 'zod';
import { deferred, type Deferred } from '../../lib/async.js';
import { bigEndian, ByteReader } from './bytes.js';
import type { RocketMqSettings } from './settings.js';

/** Less than a caller waits for an actor, so that a failure is answered with its cause. */
export const REQUEST_TIMEOUT_MS = 8000;
/** RocketMQ's own limit, unless it is raised. A longer frame ends its connection. */
export const FRAME_BYTES_MAX = 16 * 1024 * 1024;
/** Each active partition has about two. Past it, a request fails. */
const PENDING_MAX = 100_000;
const CONNECT_TIMEOUT_MS = 3000;
/** Stands for 4.9.7, whose requests both versions take. */
const PROTOCOL_VERSION = 407;
const IS_RESPONSE = 1;

export interface RemotingRequest {
  readonly code: number;
  readonly fields?: Readonly<Record<string, string | number | boolean>>;
  readonly body?: Buffer;
  /** How long the server may hold it on purpose. */
  readonly heldMs?: number;
}

const responseHeader = z.object({
  code: z.int(),
  opaque: z.int(),
  flag: z.int(),
  remark: z.string().nullish(),
  extFields: z.record(z.string(), z.string()).nullish(),
});

export type RemotingResponse = z.output<typeof responseHeader> & { readonly body: Buffer };

type AclKeys = Pick<RocketMqSettings, 'accessKey' | 'secretKey'>;

/**
 * RocketMQ's remoting protocol on one socket. A frame is its length, the length of its header, the
 * header in JSON, and a body. Answers come in any order, each with the `opaque` of its request.
 */
export class RemotingConnection {
  readonly #socket: Socket;
  readonly #keys: AclKeys;
  readonly #pending = new Map<number, Deferred<RemotingResponse>>();
  #opaque = 0;
  /** Of the frame whose start has been read. */
  #frameBytes: number | undefined;

  constructor(address: string, keys: AclKeys) {
    const colon = address.lastIndexOf(':');
    const host = address.slice(0, colon).replace(/^\[|\]$/g, '');
    const port = Number(address.slice(colon + 1));
    let failure = new Error(`${address} closed the connection`);
    this.#keys = keys;
    this.#socket = connect({ host, port, noDelay: true, timeout: CONNECT_TIMEOUT_MS })
      .on('connect', () => this.#socket.setTimeout(0))
      .on('timeout', () => this.#socket.destroy(new Error(`${address} did not answer`)))
      .on('readable', () => {
        try {
          this.#readFrames();
        } catch (cause) {
          this.#socket.destroy(new Error(`${address} does not speak RocketMQ`, { cause }));
        }
      })
      .on('error', (error) => (failure = error))
      .on('close', () => {
        for (const { reject } of this.#pending.values()) reject(failure);
      });
  }

  get isOpen(): boolean {
    return !this.#socket.destroyed;
  }

  async send(request: RemotingRequest): Promise<RemotingResponse> {
    if (this.#pending.size >= PENDING_MAX) throw new Error('too many requests are under way');
    const { code, body = Buffer.alloc(0), heldMs = 0 } = request;
    const opaque = (this.#opaque = (this.#opaque + 1) % 2 ** 31);
    const extFields = signed(request, this.#keys);
    const header = Buffer.from(
      JSON.stringify({ code, language: 'OTHER', version: PROTOCOL_VERSION, opaque, extFields }),
    );
    const lengths = [4 + header.length + body.length, header.length].map((n) => bigEndian(n, 4));
    this.#socket.write(Buffer.concat([...lengths, header, body]));

    const response = deferred<RemotingResponse>();
    this.#pending.set(opaque, response);
    // A peer that has vanished leaves the socket open, so silence ends the whole connection.
    const timer = setTimeout(() => this.#socket.emit('timeout'), heldMs + REQUEST_TIMEOUT_MS);
    try {
      return await response.promise;
    } finally {
      clearTimeout(timer);
      this.#pending.delete(opaque);
    }
  }

  close(): void {
    this.#socket.destroy();
  }

  #readFrames(): void {
    for (;;) {
      const bytes = this.#socket.read(this.#frameBytes ?? 4) as Buffer | null;
      if (!bytes) return;
      const reader = new ByteReader(bytes);
      if (this.#frameBytes === undefined) {
        this.#frameBytes = reader.int32();
        if (this.#frameBytes < 4 || this.#frameBytes > FRAME_BYTES_MAX)
          throw new RangeError(`a frame of ${this.#frameBytes} bytes`);
        continue;
      }
      if (bytes.length < this.#frameBytes) throw new RangeError('a frame was cut short');
      this.#frameBytes = undefined;
      const header = responseHeader.parse(JSON.parse(reader.take(reader.int32()).toString()));
      if (header.flag & IS_RESPONSE)
        this.#pending.get(header.opaque)?.resolve({ ...header, body: reader.take(reader.left) });
    }
  }
}

/** The signature covers the fields' values in the order of their names, and then the body. */
function signed({ fields, body }: RemotingRequest, { accessKey, secretKey }: AclKeys): object {
  const texts = Object.entries<unknown>({ ...fields, ...(accessKey && { AccessKey: accessKey }) })
    .map(([name, value]) => [name, String(value)] as const)
    .sort(([a], [b]) => (a < b ? -1 : 1));
  if (secretKey) {
    const hmac = createHmac('sha1', secretKey).update(texts.map(([, text]) => text).join(''));
    texts.push(['Signature', hmac.update(body ?? '').digest('base64')]);
  }
  return Object.fromEntries(texts);
}
