import type { WebSocket } from '@fastify/websocket';
import { ignore } from '../../lib/async.js';
import type { Mesh, Grant, DeliveryStream, StreamSink } from '../../mesh/index.js';
import { hasCode, toErrorBody } from '../../model/errors.js';
import { CLOSE_REFUSED, CLOSE_TRY_AGAIN, MonitoredSocket } from './monitored-socket.js';

export interface CreditSink extends Omit<StreamSink, 'window'> {
  credit(): number;
}

/** A WebSocket with the stream of deliveries, if any, that flows over it. */
export class SocketStream {
  readonly socket: MonitoredSocket;
  readonly #grant: Grant;
  #stream: Promise<DeliveryStream | undefined> = Promise.resolve(undefined);

  constructor(webSocket: WebSocket, grant: Grant) {
    const { withdrawn } = grant;
    this.#grant = grant;
    this.socket = new MonitoredSocket(webSocket, () => this.refresh());
    webSocket.once('close', () => void this.close(true));
    if (withdrawn.aborted) this.#refuse(withdrawn.reason);
    withdrawn.addEventListener('abort', () => this.#refuse(withdrawn.reason));
  }

  open(mesh: Mesh, consumer: CreditSink): void {
    const window = () => (this.socket.isBackedUp ? 0 : consumer.credit());
    this.#stream = mesh.consuming
      .openStream(this.#grant, { ...consumer, window })
      .catch((error: unknown) => {
        this.#refuse(error);
        return undefined;
      });
  }

  refresh(): void {
    this.#stream.then((stream) => stream?.refresh(), ignore);
  }

  async close(blame: boolean): Promise<void> {
    await (await this.#stream)?.close(blame);
  }

  #refuse(error: unknown): void {
    const code = hasCode(error, 'UNAUTHORIZED', 'FORBIDDEN') ? CLOSE_REFUSED : CLOSE_TRY_AGAIN;
    this.socket.close(code, toErrorBody(error).code);
  }
}
