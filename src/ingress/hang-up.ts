import { setMaxListeners } from 'node:events';
import type { Socket } from 'node:net';
import type { FastifyReply, FastifyRequest } from 'fastify';

const hangUps = new WeakMap<Socket, AbortSignal>();

/** Aborts when the caller hangs up. It watches the socket: a queued response gets no event. */
export function hangUpOf({ socket }: FastifyRequest): AbortSignal {
  if (socket.destroyed) return AbortSignal.abort();
  let signal = hangUps.get(socket);
  if (!signal) {
    const hangUp = new AbortController();
    socket.once('close', () => hangUp.abort());
    hangUps.set(socket, (signal = hangUp.signal));
    setMaxListeners(0, signal);
  }
  return signal;
}

/** Calls the listener when the connection closes or the response ends, whichever is first. */
export function onFinished(
  request: FastifyRequest,
  reply: FastifyReply,
  listener: () => void,
): void {
  const hangUp = hangUpOf(request);
  if (hangUp.aborted) return listener();
  hangUp.addEventListener('abort', listener);
  reply.raw.once('finish', () => {
    hangUp.removeEventListener('abort', listener);
    listener();
  });
}
