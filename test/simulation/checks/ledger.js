import {
  CURSOR_KEYS,
  incarnationIn,
} from '../../../dist/src/actors/topics/partition/cursor/cursor-store.js';
import {
  cursorFormat,
  fromStored,
} from '../../../dist/src/actors/topics/partition/cursor/stored.js';
import { entryOf } from '../../../dist/src/lib/collections.js';

/**
 * What no client can see, and a simulation can: the very moment at which storage commits the start
 * and the end of each lease, and at which a node gives another up.
 */
export class Ledger {
  /** In the order of their commits. A lease that has not ended has `endMs` Infinity. */
  leases = [];
  #world;
  #openByCursor = new Map();
  /** For each process id, the spans of time in which some node took it for dead. */
  #suspicions = new Map();

  constructor(cluster) {
    this.#world = cluster.world;
    cluster.onMembership = (server) => this.#follow(cluster, server);
    cluster.storage.stored.state.onWrite = ({ actor }, { puts }) => {
      for (const [key, value] of puts) {
        if (!key.startsWith(CURSOR_KEYS)) continue;
        const partition = Number(actor.split('/').at(-1));
        const subscription = incarnationIn(key);
        const isSnapshot = key === CURSOR_KEYS + subscription;
        this.#commit(subscription, partition, cursorFormat.decode(value), isSnapshot);
      }
    };
  }

  wasSuspected(processId, fromMs, toMs) {
    const spans = this.#suspicions.get(processId) ?? [];
    return spans.some(
      (span) => span.fromMs <= toMs && Math.min(span.toMs, span.observer.goneAtMs) >= fromMs,
    );
  }

  #commit(subscription, partition, stored, isSnapshot) {
    const { nowMs } = this.#world;
    const open = entryOf(this.#openByCursor, `${subscription}/${partition}`, () => new Map());
    const unsettled = new Map(fromStored(stored).events.map((event) => [event.offset, event]));
    const removed = new Set(stored.removed);
    for (const [offset, lease] of open) {
      const event = unsettled.get(offset);
      if (!event && !isSnapshot && !removed.has(offset)) continue;
      if (event?.grant && event.deliveryCount === lease.deliveryCount) continue;
      open.delete(offset);
      lease.endMs = nowMs;
      if (!event || event.phase === 'pendingDeadLetter') lease.end = 'settled';
      else lease.end = event.failures < lease.attempt ? 'released' : 'failed';
    }
    for (const { offset, grant, deliveryCount, failures, dueMs } of unsettled.values()) {
      if (!grant || open.has(offset)) continue;
      const lease = {
        subscription,
        partition,
        offset,
        deliveryCount,
        attempt: failures + 1,
        holder: grant.holder.id,
        startMs: nowMs,
        endMs: Infinity,
        dueMs,
      };
      open.set(offset, lease);
      this.leases.push(lease);
    }
  }

  /** A node that joins while another is away never hears of it, and so takes it for dead too. */
  #follow({ world, servers }, observer) {
    const { membership } = observer;
    const spans = new Map();
    membership.events.on('change', () => {
      const alive = new Set(membership.members().map(({ processId }) => processId));
      for (const { processId } of servers) {
        if (alive.has(processId) && spans.has(processId)) {
          spans.get(processId).toMs = world.nowMs;
          spans.delete(processId);
        } else if (!alive.has(processId) && !spans.has(processId)) {
          spans.set(processId, { observer, fromMs: world.nowMs, toMs: Infinity });
          entryOf(this.#suspicions, processId, () => []).push(spans.get(processId));
        }
      }
    });
  }
}
