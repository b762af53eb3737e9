import { MeshError } from '../../model/errors.js';
import type { Actor, ActorContext } from '../runtime/actor.js';
import { Waiters } from '../runtime/waiters.js';
import type { OpenRequest, RequestProtocol } from './protocol.js';

/**
 * Matches one request with its reply. The two may come through different nodes. Like
 * the caller's connection, it lives in memory only.
 */
export function startRequest(context: ActorContext): Actor<RequestProtocol> {
  const { clock } = context;
  const callers = new Waiters(context);
  let openUntilMs = 0;
  let reply: Uint8Array | undefined;
  let opened: OpenRequest | undefined;
  /** Whether this turn gave a caller its final answer. Between two rounds, a reply is kept instead. */
  let isAnswered = false;

  const topic = () => (opened && !reply && clock.now() < openUntilMs ? opened.topic : null);

  /** Whoever waits on an id gets its reply, so nobody else may open an id that is in use. */
  function open(request: OpenRequest): void {
    if (opened && (opened.principal !== request.principal || opened.topic !== request.topic)) {
      throw new MeshError(
        'INVALID_REQUEST',
        'another request is waiting under this emcorrelationid',
      );
    }
    opened = request;
    openUntilMs = Math.max(openUntilMs, clock.now() + request.forMs);
  }

  return {
    handlers: {
      open,
      topic,
      await(request) {
        const { forMs, waitMs = forMs } = request;
        // If the actor has moved since `open`, this opens it again.
        open(request);
        const isReady = () => reply !== undefined || clock.now() >= openUntilMs;
        return callers.park(waitMs, isReady, () => {
          isAnswered ||= reply !== undefined || waitMs >= forMs;
          return reply ?? null;
        });
      },
      reply(given) {
        if (topic() !== given.topic) return false;
        reply = given.json;
        return true;
      },
    },
    endTurn() {
      // The clock is read before `serve`, so that no caller outlasts the request.
      const hasExpired = clock.now() >= openUntilMs;
      const nextTurnAtMs = callers.serve();
      const isOver = hasExpired || (isAnswered && nextTurnAtMs === Infinity);
      isAnswered = false;
      if (!isOver) return { busy: true, nextTurnAtMs: Math.min(openUntilMs, nextTurnAtMs) };
      reply = opened = undefined;
      openUntilMs = 0;
      return {};
    },
  };
}
