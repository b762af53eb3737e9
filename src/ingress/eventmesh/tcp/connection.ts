import { setMaxListeners } from 'node:events';
import type { Socket } from 'node:net';
import { z } from 'zod';
import { Alarm, systemClock as clock } from '../../../lib/clock.js';
import { messageOf } from '../../../lib/errors.js';
import type { Grant } from '../../../mesh/index.js';
import { MeshError } from '../../../model/errors.js';
import { checkLabel } from '../../../model/names.js';
import { validFields } from '../../../model/validate.js';
import { commonNameOf } from '../../authentication.js';
import { parseJson } from '../../json.js';
import { credentialOf } from '../common/caller.js';
import { failureOf, type AdapterDependencies } from '../common/dependencies.js';
import type { TcpFrame } from './codec.js';
import { FrameSocket } from './frame-socket.js';
import { TcpSession } from './session.js';

const userAgent = z.object({
  version: z.string(),
  group: z.string().regex(/\S/, 'must not be blank'),
  purpose: z.enum(['pub', 'sub']),
  token: z.string().nullish(),
  password: z.string().nullish(),
});

/** The life of one TCP connection, from its hello to its end. */
export class TcpConnection {
  readonly #deps: AdapterDependencies;
  readonly #remoteAddress: string | undefined;
  readonly #commonName: string | undefined;
  readonly #onIdentified: () => void;
  readonly #socket: FrameSocket;
  readonly #closing = new AbortController();
  readonly #expiry = new Alarm(clock, () => this.#expire());
  #session: TcpSession | undefined;
  #grant: Grant | undefined;

  constructor(deps: AdapterDependencies, socket: Socket, onIdentified: () => void) {
    this.#deps = deps;
    this.#remoteAddress = socket.remoteAddress;
    this.#commonName = commonNameOf(socket);
    this.#onIdentified = onIdentified;
    this.#socket = new FrameSocket(socket, deps);
    setMaxListeners(0, this.#closing.signal);
    this.#expiry.ringBy(clock.now() + deps.timeouts.helloMs);
    void this.#serve();
  }

  get #isClosing(): boolean {
    return this.#closing.signal.aborted;
  }

  /** Closes the connection, and releases its open pushes at no cost in attempts. */
  sayGoodbye(): void {
    void this.#close(false, { cmd: 'SERVER_GOODBYE_REQUEST', seq: '0' });
  }

  async #serve(): Promise<void> {
    try {
      for await (const frames of this.#socket.packets()) {
        for (const frame of frames) {
          if (this.#isClosing) return;
          const handling = this.#handle(frame);
          if (handling) await handling;
        }
      }
      await this.#close(true);
    } catch (error) {
      this.#drop(messageOf(error), error instanceof MeshError ? 'info' : 'debug');
    }
  }

  #handle(frame: TcpFrame): Promise<void> | undefined {
    const { cmd, seq } = frame.header;
    if (cmd === 'CLIENT_GOODBYE_REQUEST')
      return this.#close(false, { cmd: 'CLIENT_GOODBYE_RESPONSE', seq });
    if (this.#session) return this.#session.handle(frame);
    if (cmd === 'HELLO_REQUEST') return this.#greet(frame);
    throw new MeshError('INVALID_REQUEST', 'the first frame must be HELLO_REQUEST');
  }

  async #greet({ header, body }: TcpFrame): Promise<void> {
    try {
      await this.#admit(validFields(userAgent, parseJson(body, 'the hello')));
      this.#socket.send('HELLO_RESPONSE', header.seq);
    } catch (error) {
      const failure = failureOf(error, this.#deps.logger);
      this.#socket.send('HELLO_RESPONSE', header.seq, undefined, failure);
      this.#drop(failure.reason);
    }
  }

  async #admit({ group, token, password }: z.output<typeof userAgent>): Promise<void> {
    const { mesh, timeouts } = this.#deps;
    const presented = {
      credential: credentialOf(token, password),
      commonName: this.#commonName,
      remoteAddress: this.#remoteAddress,
      source: 'tcp',
    };
    const context = await mesh.identify(presented, false);
    this.#onIdentified();
    checkLabel(group, 'group');
    const grant = await mesh.consuming.connect(context, undefined);
    if (this.#isClosing) {
      grant.release();
      return;
    }
    this.#grant = grant;
    grant.withdrawn.throwIfAborted();
    grant.withdrawn.addEventListener('abort', () => this.sayGoodbye());
    this.#session = new TcpSession(this.#deps, {
      socket: this.#socket,
      context,
      group,
      signal: this.#closing.signal,
      hangUp: (why) =>
        why === 'ended'
          ? this.sayGoodbye()
          : this.#drop(`no ack of its oldest push in ${timeouts.workMs} ms`),
    });
    this.#expiry.ringBy(clock.now() + timeouts.idleMs);
  }

  /** The Java client's heartbeats wait behind its handler, so one that is working may be silent. */
  #expire(): void {
    const { helloMs, idleMs } = this.#deps.timeouts;
    if (!this.#session) return this.#drop(`no hello in ${helloMs} ms`, 'debug');
    const dueMs =
      (this.#session.consumer.isWorking ? clock.now() : this.#socket.lastHeardMs) + idleMs;
    if (dueMs <= clock.now()) this.#drop(`no heartbeat in ${idleMs} ms`);
    else this.#expiry.ringBy(dueMs);
  }

  #drop(reason: string, level: 'info' | 'debug' = 'info'): void {
    if (this.#isClosing) return;
    if (this.#socket.wasCutOff) return void this.#close(false);
    this.#deps.logger[level](
      { remoteAddress: this.#remoteAddress, reason },
      'a TCP client was disconnected',
    );
    void this.#close(true);
  }

  /** Publishes that have been read still get their answers. */
  async #close(blame: boolean, last?: Pick<TcpFrame['header'], 'cmd' | 'seq'>): Promise<void> {
    if (this.#isClosing) return;
    this.#closing.abort();
    this.#expiry.clear();
    await Promise.all([this.#session?.consumer.close(blame), this.#session?.answered()]);
    this.#grant?.release();
    if (last) this.#socket.send(last.cmd, last.seq);
    this.#socket.end();
  }
}
