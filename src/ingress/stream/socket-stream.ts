import type { WebSocket } from '@fastify/websocket';
import type { Mesh, RequestContext, Stream, StreamSink } from '../../mesh/index.js';
import { ignore } from '../../model/async.js';
import { toErrorBody } from '../../model/errors.js';
import { CLOSE_TRY_AGAIN, Socket } from './socket.js';

export interface Consumer extends Omit<StreamSink, 'window'> {
  credit(): number;
}

/** A WebSocket with the stream of deliveries, if any, that flows over it. */
export class SocketStream {
  readonly socket: Socket;
  #stream: Promise<Stream | undefined> = Promise.resolve(undefined);

  constructor(webSocket: WebSocket) {
    this.socket = new Socket(webSocket, () => this.refresh());
    this.socket.onClose(() => void this.close(true));
  }

  open(mesh: Mesh, context: RequestContext, clientId: string, consumer: Consumer): void {
    const window = () => (this.socket.isBackedUp ? 0 : consumer.credit());
    this.#stream = mesh.consuming
      .openStream(context, clientId, { ...consumer, window })
      .catch((error: unknown) => {
        this.socket.close(CLOSE_TRY_AGAIN, toErrorBody(error).code);
        return undefined;
      });
  }

  refresh(): void {
    this.#stream.then((stream) => stream?.refresh(), ignore);
  }

  async close(blame: boolean): Promise<void> {
    await (await this.#stream)?.close(blame);
  }
}
