import type { Settlement } from '../../actors/topics/protocol.js';
import { type CursorLeases, groupByCursor, settleAtCursor } from '../../delivery/settle.js';
import type { RequestContext } from '../../security/gate/index.js';
import { Operations } from '../dependencies.js';

/** A list may name a cursor with each of its ids, and each cursor takes a message. */
const CURSORS_AT_ONCE = 1024;

/** Acks, nacks and extensions. A delivery id is enough to find its partition from any node. */
export class Settling extends Operations {
  /** Resolves, once the outcome is on disk, to the ids that were stale. */
  async settle(
    context: RequestContext,
    ids: readonly string[],
    settlement: Settlement,
  ): Promise<string[]> {
    const groups = groupByCursor(ids);
    const topics = await this.#admit(context, groups, settlement.kind);
    const stale: string[][] = [];
    for (let first = 0; first < groups.length; first += CURSORS_AT_ONCE) {
      const settling = groups
        .slice(first, first + CURSORS_AT_ONCE)
        .map((group, index) => settleAtCursor(this.deps, topics[first + index], group, settlement));
      stale.push(...(await Promise.all(settling)));
    }
    return stale.flat();
  }

  /** Resolves to each group's topic. Another tenant's is as unknown as one that was deleted. */
  async #admit(context: RequestContext, groups: readonly CursorLeases[], action: string) {
    const { catalog, gate } = this.deps;
    const { tenant } = context;
    const lookUp = () =>
      groups.map(({ cursor }) => catalog.topicByIncarnation(tenant, cursor.topic));
    // A ticket is good for the subscriptions of one client.
    const ticketed = context.authentication.claims.ticket?.clientId;
    if (lookUp().includes(undefined) || ticketed !== undefined) await catalog.fresh();
    const own = ticketed === undefined ? [] : catalog.subscriptionsOf(tenant, ticketed);
    const isOwn = ({ cursor }: CursorLeases) =>
      own.some(({ incarnation }) => incarnation === cursor.subscription);
    const clientId = groups.every(isOwn) ? ticketed : undefined;

    const topics = lookUp();
    const names = new Set(topics.map((topic) => topic?.name));
    for (const topic of names.size > 0 ? names : [undefined]) {
      await gate.check(context, { operation: 'ACK', action, topic, clientId });
    }
    return topics;
  }
}
