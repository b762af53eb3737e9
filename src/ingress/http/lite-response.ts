import type { ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import type { FastifyReply } from 'fastify';
import { LITE_GRACE_MS, type LiteReceipt, type Mesh } from '../../mesh/index.js';
import type { Piece } from '../json.js';
import { contextOf, hangUpOf, sendJson } from '../routing.js';

/** What the next poll sends as `after`. EventMesh's clients expect the body to be a bare list. */
export const AFTER_HEADER = 'actormesh-after';

/** How long to wait for a reset after a peer's FIN. Data still in transit causes one at once. */
const RESET_WAIT_MS = 1000;

interface LitePollQuery {
  readonly topic: string;
  readonly lite: string;
  readonly max: number;
  readonly timeoutMs: number;
  readonly after?: string | undefined;
}

/** Each connection's unsettled responses, with the socket's `bytesRead` when each was sent. */
const unsettled = new WeakMap<Socket, Map<LiteReceipt, number | undefined>>();

export async function answerLitePoll(
  reply: FastifyReply,
  mesh: Mesh,
  query: LitePollQuery,
  encode: (events: readonly Uint8Array[]) => readonly Piece[],
): Promise<void> {
  const { request } = reply;
  settleSent(request.socket);
  const { events, after, receipt } = await mesh.consuming.pollLite(contextOf(request), query, {
    ...query,
    signal: hangUpOf(request),
  });
  try {
    const body = encode(events);
    if (receipt) follow(request.socket, reply.raw, receipt);
    void sendJson(reply.header(AFTER_HEADER, after), body);
  } catch (error) {
    receipt?.settle(false);
    throw error;
  }
  // Waiting here for the response to end would keep the events in memory twice.
  return ended(reply);
}

async function ended(reply: FastifyReply): Promise<void> {
  await reply;
}

/**
 * A response that the operating system has taken may still be lost. A peer that hangs up before it
 * has read everything resets the connection; one that has read it asks again, or closes in order.
 */
function follow(socket: Socket, response: ServerResponse, receipt: LiteReceipt): void {
  const isGone = () => socket.destroyed || socket.readableEnded;
  if (isGone()) return receipt.settle(false);
  const responses = unsettled.get(socket) ?? watch(socket);
  responses.set(receipt, undefined);
  response.once('finish', () => {
    if (isGone()) return;
    responses.set(receipt, socket.bytesRead);
    receipt.sent();
  });
}

function watch(socket: Socket): Map<LiteReceipt, number | undefined> {
  const responses = new Map<LiteReceipt, number | undefined>();
  unsettled.set(socket, responses);
  socket.prependOnceListener('end', () => {
    if ([...responses.values()].includes(socket.bytesRead)) waitForReset(socket);
    else settleSent(socket);
  });
  socket.once('close', (hadError) => {
    for (const [receipt, bytesRead] of responses)
      receipt.settle(bytesRead !== undefined && (!hadError || socket.bytesRead > bytesRead));
  });
  // After `Connection: close`, Node would let go of the socket before a reset could come. With TLS
  // a reset says nothing then: a peer that has the whole response need not read the closing alert.
  if (!(socket instanceof TLSSocket))
    socket.destroySoon = () => void socket.end().setTimeout(LITE_GRACE_MS);
  return responses;
}

/**
 * A peer that hangs up while the rest of a response is on its way sends a FIN like one that has it
 * all, and resets only when that rest arrives. Node would close the socket at the FIN.
 */
function waitForReset(socket: Socket): void {
  if (socket.writableEnded) return settleSent(socket);
  const end = socket.end.bind(socket);
  socket.end = () => socket;
  setTimeout(() => {
    settleSent(socket, hasPeer(socket));
    end();
  }, RESET_WAIT_MS);
}

/** Node stops reading at a FIN, and remembers `remoteAddress`, so only its handle shows a reset. */
function hasPeer(socket: Socket): boolean {
  const { _handle: handle } = socket as { _handle?: { getpeername(into: object): number } | null };
  return handle?.getpeername({}) === 0;
}

function settleSent(socket: Socket, hasArrived = true): void {
  const responses = unsettled.get(socket);
  for (const [receipt, bytesRead] of responses ?? []) {
    if (bytesRead === undefined) continue;
    responses?.delete(receipt);
    receipt.settle(hasArrived);
  }
}
