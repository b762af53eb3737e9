import { z } from 'zod';
import { ignore } from '../../lib/async.js';
import type { Mesh, Grant } from '../../mesh/index.js';
import { entriesOf, parseJson } from '../json.js';
import { SMALL_BYTES } from '../receive-budget.js';
import { CLOSE_GOING_AWAY, type SocketStream } from './socket-stream.js';

const ack = z.object({ type: z.literal('ack'), deliveryId: z.string() });

/** EventMesh's WebSocket: one entry in each message, and acks that get no answer. */
export function servePlainSocket(connection: SocketStream, mesh: Mesh, grant: Grant): void {
  connection.startDelivering(mesh, {
    usesCredit: false,
    window: () => Infinity,
    deliver: (batch) => entriesOf(batch).forEach((entry) => connection.send(entry)),
    end: () => connection.close(CLOSE_GOING_AWAY, 'the server is stopping'),
  });

  async function receive(message: Buffer): Promise<void> {
    // It cannot be an ack, and is not worth parsing.
    if (message.length > SMALL_BYTES) return;
    const { deliveryId } = ack.parse(parseJson(message, 'the message'));
    await mesh.settling.settle(grant.context, [deliveryId], { kind: 'ack' });
  }
  // The protocol has no way to report a failure. An ack that is lost leads to a redelivery.
  connection.socket.on('message', (message: Buffer) => void receive(message).catch(ignore));
}
