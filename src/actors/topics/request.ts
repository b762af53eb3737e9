import type { Actor, ActorContext, Parked } from '../runtime/actor.js';
import type { RequestProtocol } from './protocol.js';

/**
 * The meeting point of one request and its reply, which may come through different nodes. Like
 * the caller's connection, it lives in memory only.
 */
export function startRequest(context: ActorContext): Actor<RequestProtocol> {
  const { clock } = context;
  const callers = new Map<Parked<Uint8Array | null>, number>();
  let openUntilMs = 0;
  let reply: Uint8Array | undefined;

  return {
    handlers: {
      open(timeoutMs) {
        openUntilMs = Math.max(openUntilMs, clock.now() + timeoutMs);
      },
      await(waitMs) {
        // If the actor has moved since `open`, this opens it again.
        openUntilMs = Math.max(openUntilMs, clock.now() + waitMs);
        const parked = context.park<Uint8Array | null>();
        callers.set(parked, clock.now() + waitMs);
        return parked;
      },
      reply(json) {
        if (reply || clock.now() >= openUntilMs) return false;
        reply = json;
        return true;
      },
    },
    endTurn() {
      const nowMs = clock.now();
      const hadCallers = callers.size > 0;
      for (const [parked, deadlineMs] of callers) {
        if (!reply && deadlineMs > nowMs) continue;
        parked.answer(reply ?? null);
        callers.delete(parked);
      }
      if ((hadCallers && callers.size === 0) || nowMs >= openUntilMs) {
        reply = undefined;
        openUntilMs = 0;
        return {};
      }
      return { busy: true, nextTurnAtMs: Math.min(openUntilMs, ...callers.values()) };
    },
  };
}
