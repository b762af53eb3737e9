import { groupBy } from '../../../dist/src/lib/collections.js';
import { START_MS } from '../world/process.js';
import { withinConcurrency, withinRate } from './limits.js';

const placeOf = ({ partition, offset }) => `${partition}:${offset}`;
const nameOf = (lease) => `${placeOf(lease)}#${lease.deliveryCount}`;

/**
 * Yields `[promise, detail]` for what is wrong with one group's deliveries. It holds each lease, as
 * storage committed it, against what the group's consumers had done by then.
 */
export function* checkDeliveries({ leases, receipts, sent, log, deadLetters, ...rest }) {
  const events = new Map(log.map((event) => [placeOf(event), event]));
  const receiptsOf = groupBy(receipts, nameOf);
  const sentTo = new Map(sent.map((one) => [nameOf(one), one.holder]));
  const acksOf = groupBy(
    receipts.filter(({ settlement }) => settlement?.kind === 'ack'),
    placeOf,
  );
  const view = {
    ...rest,
    log,
    receipts,
    dead: groupBy(deadLetters, ({ id }) => id),
    leases: leases.map((lease) => {
      const { id, key, text } = events.get(placeOf(lease)) ?? {};
      const name = nameOf(lease);
      return {
        ...lease,
        id,
        key,
        text,
        receipt: receiptsOf.get(name)?.[0],
        sentTo: sentTo.get(name),
      };
    }),
    /** When an event's first ack was sent (`startMs`) or confirmed (`confirmedMs`). */
    firstAck: (event, moment) =>
      Math.min(...(acksOf.get(placeOf(event)) ?? []).map(({ settlement }) => settlement[moment])),
  };
  for (const rule of [
    leasedFirst,
    atLeastOnce,
    ackedIsFinal,
    endedForCause,
    takenBack,
    inKeyOrder,
    withinRate,
    (own) => withinConcurrency(own, (lease) => heldUntil(lease, own)),
  ]) {
    yield* rule(view);
  }
}

function* leasedFirst({ leases, receipts }) {
  const leasesOf = groupBy(leases, nameOf);
  for (const [name, [receipt, again]] of groupBy(receipts, nameOf)) {
    const [lease, twin] = leasesOf.get(name) ?? [];
    if (!(lease?.startMs <= receipt.atMs)) {
      yield ['durable', `${receipt.id} was delivered before its lease ${name} was stored`];
    }
    if (again || twin) yield ['one history', `the lease ${name} was given twice`];
  }
}

function* atLeastOnce({ log, dead, firstAck }) {
  for (const event of log) {
    const letters = dead.get(event.id)?.length ?? 0;
    if (letters > 1) yield ['stored once', `${event.id} has ${letters} dead letters`];
    if (letters === 0 && firstAck(event, 'startMs') === Infinity) {
      yield ['at least once', `${event.id} was neither acked nor dead-lettered`];
    }
  }
}

function* ackedIsFinal({ leases, firstAck }) {
  for (const lease of leases) {
    if (lease.startMs > firstAck(lease, 'confirmedMs')) {
      yield ['acked is final', `${lease.id} was leased again after its ack was confirmed`];
    }
  }
}

/** When the lease was nacked or dropped, or became overdue on the fastest clock. */
function failedMs({ receipt, sentTo, dueMs }, { skewMsMax }) {
  const nackedMs = receipt?.settlement?.kind === 'nack' ? receipt.settlement.startMs : Infinity;
  return Math.min(nackedMs, sentTo?.hungUpAtMs ?? Infinity, dueMs - START_MS - skewMsMax);
}

const hasFailed = (lease, atMs, plan) => failedMs(lease, plan) <= atMs;

/** When the stream that received the lease lost its worker or node, or seemed to. */
function lostMs({ receipt, startMs }, ledger) {
  const { server, worker } = receipt.holder;
  if (!server) return Infinity;
  const suspectedMs = ledger.suspectedFrom(server.processId, startMs);
  return Math.min(worker.goneAtMs, server.stoppingAtMs, suspectedMs);
}

/**
 * Until when a consumer certainly had the lease. Its slot may be given to another from then on, even
 * before the end of the lease is stored. The failure of an earlier event of its key ends it too.
 */
function heldUntil(lease, { leases, firstAck, ledger, plan }) {
  const { holder, key, offset, startMs, endMs } = lease;
  const failuresMs = leases
    .filter((each) => each.holder === holder && each.key === key)
    .filter((each) => each.offset <= offset && each.endMs >= startMs)
    .map((each) => failedMs(each, plan));
  return Math.min(endMs, firstAck(lease, 'startMs'), lostMs(lease, ledger), ...failuresMs);
}

/** A consumer keeps what it has got, and an attempt is used only by a failure. */
function* endedForCause({ leases, ledger, plan, firstAck }) {
  const byHand = groupBy(leases, ({ holder, key }) => `${holder} ${key}`);
  for (const lease of leases) {
    const { end, endMs, receipt, offset } = lease;
    const isFailure = hasFailed(lease, endMs, plan);
    if (end === 'released') {
      const followsFailure = byHand
        .get(`${lease.holder} ${lease.key}`)
        .filter((each) => each.offset < offset && each.endMs === endMs)
        .some((each) => each.end !== 'released' || hasFailed(each, endMs, plan));
      if (!receipt || isFailure || followsFailure || lostMs(lease, ledger) <= endMs) continue;
      yield ['key order', `${lease.id} (${nameOf(lease)}) was taken from its holder at ${endMs}`];
    } else if (end === 'failed' && !isFailure) {
      yield ['fair attempts', `${lease.id} (${nameOf(lease)}) used an attempt at ${endMs}`];
    } else if (end === 'settled' && firstAck(lease, 'startMs') > endMs) {
      if (isFailure && lease.attempt === plan.subscription.maxAttempts) continue;
      yield ['at least once', `${lease.id} was given up at attempt ${lease.attempt}`];
    }
  }
}

/** Where the plan has no other trouble, a stream's deliveries are free soon after its worker has died. */
function* takenBack({ leases, plan: { takeBackMsMax = Infinity } }) {
  for (const lease of leases) {
    if (lease.endMs - lease.sentTo?.worker.goneAtMs > takeBackMsMax)
      yield ['liveness', `${lease.id} (${nameOf(lease)}) stayed with a dead worker`];
  }
}

/** Each earlier event of a key is settled, or in the same hands, and got there first. */
function* inKeyOrder({ leases, log, dead, firstAck, plan }) {
  const eventsOf = groupBy(log, ({ key }) => key);
  const isShared = plan.subscription.ordering === 'key';
  for (const [key, ofKey] of groupBy(leases, (lease) => lease.key)) {
    const leasesOf = groupBy(ofKey, ({ id }) => id);
    const isSettled = (event, atMs) =>
      firstAck(event, 'startMs') <= atMs ||
      (dead.has(event.id) && leasesOf.get(event.id)?.at(-1).endMs <= atMs);
    for (const { id, offset, holder, startMs, receipt } of ofKey) {
      const open = ofKey.filter((each) => each.startMs <= startMs && each.endMs > startMs);
      const rival = open.find((each) => each.holder !== holder);
      if (rival) yield ['key order', `${id} and ${rival.id} had two holders at ${startMs}`];
      const isAhead = (event) =>
        isShared &&
        open.some(
          (each) => each.id === event.id && (!receipt || each.receipt?.atMs <= receipt.atMs),
        );
      const skipped = (eventsOf.get(key) ?? []).find(
        (event) => event.offset < offset && !isSettled(event, startMs) && !isAhead(event),
      );
      if (skipped) yield ['key order', `${id} went out ahead of ${skipped.id} at ${startMs}`];
    }
  }
}
