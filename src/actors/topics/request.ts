import { MeshError } from '../../model/errors.js';
import type { Actor, ActorContext, Parked } from '../runtime/actor.js';
import type { OpenRequest, RequestProtocol } from './protocol.js';

/**
 * Matches one request with its reply. The two may come through different nodes. Like
 * the caller's connection, it lives in memory only.
 */
export function startRequest(context: ActorContext): Actor<RequestProtocol> {
  const { clock } = context;
  const callers = new Map<Parked<Uint8Array | null>, { untilMs: number; isLastRound: boolean }>();
  let openUntilMs = 0;
  let reply: Uint8Array | undefined;
  let opened: OpenRequest | undefined;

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
        const parked = context.park<Uint8Array | null>();
        callers.set(parked, {
          // The clock may have ticked since, and no caller may outlast the request.
          untilMs: Math.min(clock.now() + waitMs, openUntilMs),
          isLastRound: waitMs >= forMs,
        });
        return parked;
      },
      reply(given) {
        if (topic() !== given.topic) return false;
        reply = given.json;
        return true;
      },
    },
    endTurn() {
      const nowMs = clock.now();
      // Between two rounds nobody is parked, and a reply is kept for the next.
      let isOver = false;
      for (const [parked, { untilMs, isLastRound }] of callers) {
        if (!reply && untilMs > nowMs) continue;
        parked.answer(reply ?? null);
        callers.delete(parked);
        isOver ||= reply !== undefined || isLastRound;
      }
      if ((isOver && callers.size === 0) || nowMs >= openUntilMs) {
        reply = opened = undefined;
        openUntilMs = 0;
        return {};
      }
      const ends = Array.from(callers.values(), ({ untilMs }) => untilMs);
      return { busy: true, nextTurnAtMs: Math.min(openUntilMs, ...ends) };
    },
  };
}
