import type { FastifyReply } from 'fastify';
import { entryOf } from '../../lib/collections.js';
import type { Mesh, TailEvent } from '../../mesh/index.js';
import { logIfBug } from '../failures.js';
import { concat, type Piece } from '../json.js';
import { contextOf } from '../routing.js';
import { EventStream } from './sse.js';

/** How soon a browser reconnects. */
const RETRY_MS = 1000;

const wireForms = new WeakMap<readonly TailEvent[], Buffer>();

/** A tail as server-sent events. Until its first write, a failure can still be an HTTP error. */
export async function writeTail(
  reply: FastifyReply,
  mesh: Mesh,
  wanted: Parameters<Mesh['consuming']['tail']>[1],
): Promise<void> {
  let stream: EventStream | undefined;
  function write(piece: Piece): void {
    if (!stream) {
      stream = new EventStream(reply);
      stream.write([`retry: ${RETRY_MS}\n`]);
    }
    stream.write([piece]);
  }
  try {
    await mesh.consuming.tail(contextOf(reply.request), wanted, {
      mark: (bookmark) => write(`id: ${bookmark}\n\n`),
      events: (events) =>
        write(entryOf(wireForms, events, () => concat(events.flatMap(messageOf)))),
      gap: (gap, bookmark) =>
        write(`event: gap\nid: ${bookmark}\ndata: ${JSON.stringify(gap)}\n\n`),
      drained: () => stream?.drained(),
    });
  } catch (error) {
    if (!stream) throw error;
    logIfBug(reply.log, error, 'a tail failed');
  }
  stream?.end();
}

function messageOf({ bookmark, json }: TailEvent): Piece[] {
  return [`id: ${bookmark}\ndata: `, json, '\n\n'];
}
