import type { Socket } from 'node:net';
import { deferred, ignore } from '../../../lib/async.js';
import { systemClock as clock } from '../../../lib/clock.js';
import type { SendBuffer } from '../../../mesh/index.js';
import { type ArrivingMessage, SMALL_BYTES } from '../../receive-budget.js';
import { BACKED_UP_BYTES, sendBufferOf, wasCutOff } from '../../send-buffers.js';
import type { AdapterDependencies, AdapterFailure, Fault } from '../common/dependencies.js';
import type { FrameBody } from './bodies.js';
import { encodeFrame, type TcpFrame, FrameReader, type OutgoingHeader } from './codec.js';

/** How long a client gets to read its last frames and close. */
const LINGER_MS = 1000;
/** Finds a host that has vanished while it was working, when no heartbeat is expected of it. */
const KEEP_ALIVE_MS = 30_000;

const CODES: Partial<Record<Fault, number>> = { denied: 2, overload: 3 };
const FAIL = 1;

/** Reads and writes the frames of one socket. */
export class FrameSocket {
  readonly sendBuffer: SendBuffer;
  readonly #socket: Socket;
  readonly #reader = new FrameReader();
  readonly #reservation: ArrivingMessage;
  #drained = deferred();
  #unsentAnswerBytes = 0;
  lastHeardMs = clock.now();

  constructor(socket: Socket, { mesh, receiveBudget }: AdapterDependencies) {
    this.sendBuffer = sendBufferOf(socket, mesh.sendBudget, 'tcp');
    this.#socket = socket;
    this.#reservation = receiveBudget.open((failure) => socket.destroy(failure));
    socket.once('close', () => this.#reservation.resize(0));
    // `packets` reports an error, and once that has ended none matters.
    socket.setKeepAlive(true, KEEP_ALIVE_MS).on('error', ignore);
    const wake = () => {
      this.#unsentAnswerBytes = 0;
      this.#drained.resolve();
      this.#drained = deferred();
    };
    socket.on('drain', wake).on('close', wake);
  }

  get isBackedUp(): boolean {
    return this.#socket.writableLength > BACKED_UP_BYTES;
  }

  get wasCutOff(): boolean {
    return wasCutOff(this.#socket);
  }

  onDrain(listener: () => void): void {
    this.#socket.on('drain', listener);
  }

  /**
   * The frames of each packet. A client that does not read its answers is not read from either.
   * Unsent pushes do not count, since a client that is working through them must get its acks in.
   */
  async *packets(): AsyncGenerator<Iterable<TcpFrame>> {
    for await (const chunk of this.#socket.iterator({ destroyOnReturn: false })) {
      this.lastHeardMs = clock.now();
      yield this.#reader.read(chunk as Buffer);
      const { heldBytes } = this.#reader;
      this.#reservation.resize(heldBytes > SMALL_BYTES && !this.#socket.destroyed ? heldBytes : 0);
      if (this.#unsentAnswerBytes > BACKED_UP_BYTES) await this.#drained.promise;
    }
  }

  send(cmd: string, seq: OutgoingHeader['seq'], body?: FrameBody, failure?: AdapterFailure): void {
    const bytes = this.#write(cmd, seq, body, failure);
    if (this.#socket.writableNeedDrain) this.#unsentAnswerBytes += bytes;
  }

  push(cmd: string, seq: string, body: FrameBody): void {
    this.#write(cmd, seq, body);
  }

  end(): void {
    const socket = this.#socket;
    if (socket.destroyed) return;
    const cutOff = setTimeout(() => socket.destroy(), LINGER_MS);
    socket
      .once('close', () => clearTimeout(cutOff))
      .end()
      .resume();
  }

  /** Returns the frame's length. */
  #write(
    cmd: string,
    seq: OutgoingHeader['seq'],
    body?: FrameBody,
    failure?: AdapterFailure,
  ): number {
    const socket = this.#socket;
    if (!socket.writable) return 0;
    const header = {
      cmd,
      code: failure ? (CODES[failure.fault] ?? FAIL) : 0,
      desc: failure?.reason ?? 'success',
      seq,
      ...(body && { properties: { protocoltype: body.type } }),
    };
    const frame = encodeFrame(this.#reader.lengthFormat ?? 'current', header, body?.bytes);
    // One commit confirms many publishes, and their answers share a system call.
    if (socket.writableCorked === 0) {
      socket.cork();
      process.nextTick(() => socket.uncork());
    }
    socket.write(frame, this.sendBuffer.hold(frame.buffer));
    return frame.length;
  }
}
