import {
  CURSOR_KEYS,
  incarnationIn,
} from '../../../dist/src/actors/topics/partition/cursor/cursor-store.js';
import {
  cursorFormat,
  fromStored,
  spillPageFormat,
} from '../../../dist/src/actors/topics/partition/cursor/stored.js';
import { SPILL_KEYS } from '../../../dist/src/actors/topics/partition/spill/spill-log.js';
import { unpackChecked } from '../../../dist/src/storage/ports/format.js';
import { ignore } from '../../../dist/src/lib/async.js';
import { entryOf } from '../../../dist/src/lib/collections.js';

const SORTED_STORE_LOGS = /^(events|publishes|times|schedules|fired|ids|buckets)\//;

/**
 * What no client can see, and a simulation can: the very moment at which storage commits the start
 * and the end of each lease, at which a node gives another up, and at which a permit is given.
 */
export class Ledger {
  /** In the order of their commits. A lease that has not ended has `endMs` Infinity. */
  leases = [];
  /** Each was asked for at `fromMs`, and had reached its partition by `untilMs`. */
  permits = [];
  /** When a limiter was claimed under a new epoch, and so perhaps by a node with another clock. */
  limiterMovesMs = [];
  /** When each record of a log was committed. */
  appendedMs = new WeakMap();
  #world;
  #openByCursor = new Map();
  /** The events that each cursor has spilled since its last commit. */
  #spilledByCursor = new Map();
  /** How far each partition's own clock is ahead of its node's. */
  #leadsMs = new Map();
  /** For the summary of a run. */
  spilled = 0;
  steppedOver = 0;
  /** Changes to the pages of flows that were spilled, and records in the runs of sorted stores. */
  flowPages = 0;
  sortedRecords = 0;
  /** For each process id, the spans of time in which some node took it for dead. */
  #suspicions = new Map();

  constructor(cluster) {
    this.#world = cluster.world;
    cluster.onMembership = (server) => this.#follow(cluster, server);
    cluster.storage.stored.state.onWrite = ({ actor }, { puts }) => {
      const partition = Number(actor.split('/').at(-1));
      const reading = puts.find(([key]) => key === 'clock');
      if (reading) {
        const [, { atMs, steadyMs }] = unpackChecked('a clock', reading[1]);
        this.#leadsMs.set(actor, atMs - steadyMs);
      }
      for (const [key, value] of puts) {
        if (!key.startsWith(CURSOR_KEYS)) continue;
        const subscription = incarnationIn(key);
        const isSnapshot = key === CURSOR_KEYS + subscription;
        this.#commit(
          subscription,
          partition,
          cursorFormat.decode(value),
          isSnapshot,
          this.#leadsMs.get(actor) ?? 0,
        );
      }
    };
    cluster.onAsk = (name, ask) => name === 'acquire' && this.#notePermits(ask);
    const { log, state } = cluster.storage.stored;
    const claim = state.claim.bind(state);
    let limiterEpoch;
    state.claim = async (fence) => {
      const stored = await claim(fence);
      if (fence.actor.startsWith('limiter/') && fence.epoch !== limiterEpoch) {
        limiterEpoch = fence.epoch;
        this.limiterMovesMs.push(this.#world.nowMs);
      }
      return stored;
    };
    const append = log.append.bind(log);
    log.append = (fence, records, change) => {
      if (SORTED_STORE_LOGS.test(fence.actor)) this.sortedRecords += records.length;
      for (const record of records) this.appendedMs.set(record, this.#world.outside.now());
      const appending = append(fence, records, change);
      // A deposed owner's pages are refused, and say nothing of its successor's leases.
      if (fence.actor.startsWith(SPILL_KEYS))
        appending.then(() => this.#noteSpilled(fence.actor, records), ignore);
      return appending;
    };
  }

  /** The start of the first span in which some node took it for dead, of those not over by then. */
  suspectedFrom(processId, sinceMs) {
    const spans = this.#suspicions.get(processId) ?? [];
    const lasting = spans.filter(
      ({ toMs, observer }) => Math.min(toMs, observer.goneAtMs) >= sinceMs,
    );
    return Math.min(...lasting.map(({ fromMs }) => fromMs));
  }

  #notePermits({ message: { partition: actor, wanted }, answer }) {
    const [partition, fromMs] = [Number(actor.split('/').at(-1)), this.#world.nowMs];
    const note = ({ granted }) => {
      for (const [value] of granted.map((index) => wanted[index]))
        this.permits.push({ partition, value, fromMs, untilMs: this.#world.nowMs });
    };
    answer.then(note, ignore);
  }

  #noteSpilled(log, records) {
    const cursor = `${incarnationIn(log)}/${log.split('/').at(-1)}`;
    const events = records.flatMap(({ bytes }) => fromStored(spillPageFormat.decode(bytes)).events);
    entryOf(this.#spilledByCursor, cursor, () => []).push(...events);
    this.spilled += events.length;
  }

  #commit(subscription, partition, stored, isSnapshot, leadMs) {
    const { nowMs } = this.#world;
    const cursor = `${subscription}/${partition}`;
    const open = entryOf(this.#openByCursor, cursor, () => new Map());
    const spilled = stored.pages.length > 0 ? (this.#spilledByCursor.get(cursor) ?? []) : [];
    this.#spilledByCursor.delete(cursor);
    this.steppedOver += stored.steppedOver.length;
    this.flowPages += stored.pages.filter(({ flow }) => flow !== undefined).length;
    const unsettled = new Map(fromStored(stored).events.map((event) => [event.offset, event]));
    const removed = new Set(stored.removed);
    for (const [offset, lease] of open) {
      if (!unsettled.has(offset) && !isSnapshot && !removed.has(offset)) continue;
      const event = unsettled.get(offset) ?? spilled.findLast((each) => each.offset === offset);
      if (event?.grant && event.deliveryCount === lease.deliveryCount) continue;
      open.delete(offset);
      lease.endMs = nowMs;
      lease.dueMs -= leadMs;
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
