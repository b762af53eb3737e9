import { groupBy } from '../../dist/src/lib/collections.js';
import { checkConcurrency, checkRate, valueOf } from './check-limits.js';

const earliest = (times) => Math.min(...times);

/** When an event's first ack was sent (`startMs`) or confirmed (`confirmedMs`). */
function firstAck(receipts = [], moment) {
  const acks = receipts.filter(({ settlement }) => settlement?.kind === 'ack');
  return earliest(acks.map(({ settlement }) => settlement[moment]));
}

/**
 * Yields `[promise, detail]` for what is wrong with one group's deliveries. Each receipt comes with
 * its `key`, and the `earliestMs` at which its lease can have begun.
 */
export function* checkGroup(history, outcome, group, receipts) {
  const receiptsOf = groupBy(receipts, ({ id }) => id);
  const letters = outcome.deadLetters.filter((letter) => letter.group === group);
  const dead = groupBy(letters, ({ id }) => id);
  const isLimited = group === history.policy.limited?.group;
  const log = isLimited ? outcome.log.filter(({ text }) => text.includes('"tenant"')) : outcome.log;
  const view = { ...history, log, receipts, receiptsOf, dead };
  const rules = [atLeastOnce, ackedIsFinal, fairAttempts, inLogOrder, oneHolder];
  for (const rule of isLimited ? [...rules, withinLimits] : rules) {
    for (const [promise, detail] of rule(view)) yield [promise, `${group}: ${detail}`];
  }
}

function* atLeastOnce({ log, receiptsOf, dead }) {
  for (const { id } of log) {
    if (firstAck(receiptsOf.get(id), 'startMs') < Infinity || dead.has(id)) continue;
    yield ['at least once', `${id} was neither acked nor dead-lettered`];
  }
  for (const [id, letters] of dead) {
    if (letters.length > 1) yield ['stored once', `${id} has ${letters.length} dead letters`];
  }
}

function* ackedIsFinal({ receipts, receiptsOf }) {
  for (const { id, earliestMs, holder } of receipts) {
    if (earliestMs > firstAck(receiptsOf.get(id), 'confirmedMs')) {
      yield ['acked is final', `${id} went to holder ${holder} after its ack was confirmed`];
    }
  }
}

/** The earliest that a lease can have timed out, or Infinity if it was settled before that. */
function timeoutOf({ earliestMs, settlement }, { ackTimeoutMs }) {
  const dueMs = earliestMs + ackTimeoutMs;
  return settlement?.confirmedMs < dueMs ? Infinity : dueMs;
}

/** A delivery that a silent fault has swallowed can time out before the mesh learns of the fault. */
function mayHaveTimedOutUnseen({ publishes, faults, policy }, id, byMs) {
  const { startMs } = publishes.find((publish) => publish.id === id);
  const isCaught = ({ isSilent, atMs, isolation }, index) =>
    isSilent &&
    atMs < byMs &&
    startMs < (isolation?.untilMs ?? faults[index + 1]?.atMs ?? Infinity);
  return startMs + policy.ackTimeoutMs <= byMs && faults.some(isCaught);
}

/** The load never hangs up by itself, so only its nacks and its lateness may use attempts. */
function* fairAttempts(view) {
  const { receipts, receiptsOf, dead, policy } = view;
  const hasFailed = (id, attempt, byMs = Infinity) =>
    receiptsOf
      .get(id)
      ?.filter((receipt) => receipt.attempt === attempt)
      .some((each) => each.settlement?.kind === 'nack' || timeoutOf(each, policy) < Infinity) ||
    mayHaveTimedOutUnseen(view, id, byMs);
  for (const { id, attempt, atMs } of receipts) {
    if (attempt > policy.maxAttempts || (attempt > 1 && !hasFailed(id, attempt - 1, atMs))) {
      yield ['fair attempts', `${id} reached attempt ${attempt} through no fault of a consumer`];
    }
  }
  for (const id of dead.keys()) {
    if (hasFailed(id, policy.maxAttempts)) continue;
    yield ['fair attempts', `${id} was dead-lettered through no fault of a consumer`];
  }
}

/** Each earlier event of a key must be settled, or be in the hands of the same holder. */
function* inLogOrder(view) {
  const { log, publishes, receipts, receiptsOf, dead, policy } = view;
  const keys = new Map(publishes.map(({ id, key }) => [id, key]));
  const isSettled = (id, atMs) => {
    const own = receiptsOf.get(id) ?? [];
    const lastAttempts = own.filter(({ attempt }) => dead.has(id) && attempt >= policy.maxAttempts);
    const diedMs = earliest(lastAttempts.map((receipt) => endOf(receipt, policy)));
    const diedUnseen = dead.has(id) && lastAttempts.length === 0;
    if (diedUnseen && mayHaveTimedOutUnseen(view, id, atMs)) return true;
    return Math.min(firstAck(own, 'startMs'), diedMs) <= atMs;
  };
  const isHeldWith = (id, later) =>
    receiptsOf.get(id)?.some(({ holder, atMs, settlement }) => {
      const wasGivenBack = settlement?.confirmedMs < later.earliestMs;
      return holder === later.holder && atMs < later.atMs && !wasGivenBack;
    });

  const unsettledOf = groupBy(log, ({ id }) => keys.get(id));
  for (const receipt of receipts) {
    const unsettled = unsettledOf.get(receipt.key) ?? [];
    while (unsettled.length > 0 && isSettled(unsettled[0].id, receipt.atMs)) unsettled.shift();
    for (const { id, offset } of unsettled) {
      if (offset >= receipt.offset || id === receipt.id) break;
      if (isSettled(id, receipt.atMs) || isHeldWith(id, receipt)) continue;
      yield ['key order', `${receipt.id} went to holder ${receipt.holder} ahead of ${id}`];
      break;
    }
  }
}

/** The earliest that a lease can have ended by its own settlement or time-out. */
function endOf(receipt, policy) {
  return Math.min(receipt.settlement?.startMs ?? Infinity, timeoutOf(receipt, policy));
}

/**
 * The earliest that the mesh can have given a connection's lease up: from the fault that broke the
 * connection or isolated its node, before its client knows. A poll's lease outlives both.
 */
function lostMs({ url, isConnection, droppedMs }, { earliestMs }, faults) {
  const isolating = faults.find(
    ({ isolation }) =>
      isConnection && isolation?.urls.includes(url) && isolation.untilMs > earliestMs,
  );
  const breaking =
    droppedMs < Infinity ? faults.findLast(({ atMs }) => atMs <= droppedMs) : undefined;
  return Math.min(isolating?.atMs ?? Infinity, breaking?.atMs ?? droppedMs);
}

/**
 * Until when a holder certainly had a delivery. A lease also ends with the failure of an earlier
 * event of its key, so `ofHolder` has that key's receipts, by their holders.
 */
function heldUntil(held, ofHolder, { receiptsOf, holders, faults, policy }) {
  const failures = ofHolder
    .get(held.holder)
    .filter(
      ({ offset, settlement }) =>
        offset < held.offset && !(settlement?.confirmedMs < held.earliestMs),
    )
    .map((each) =>
      each.settlement?.kind === 'ack' ? timeoutOf(each, policy) : endOf(each, policy),
    );
  const ackedMs = firstAck(receiptsOf.get(held.id), 'startMs');
  const lostAtMs = lostMs(holders[held.holder], held, faults);
  return earliest([endOf(held, policy), ackedMs, lostAtMs, ...failures]);
}

/** A delivery took its token after its event was first sent, and before it arrived. */
function* withinLimits(view) {
  const { receipts, publishes, policy } = view;
  const { rateLimit, concurrencyLimit } = policy.limited;
  const publishesOf = groupBy(publishes, ({ id }) => id);
  const [tokens, slots] = [[], []];
  for (const ofKey of groupBy(receipts, ({ key }) => key).values()) {
    const ofHolder = groupBy(ofKey, ({ holder }) => holder);
    for (const receipt of ofKey) {
      const { id, text, atMs } = receipt;
      const [{ startMs }] = publishesOf.get(id);
      const untilMs = heldUntil(receipt, ofHolder, view);
      tokens.push({ id, value: valueOf(rateLimit, text), fromMs: startMs, untilMs: atMs });
      slots.push({ id, value: valueOf(concurrencyLimit, text), fromMs: atMs, untilMs });
    }
  }
  yield* checkRate(rateLimit, tokens);
  yield* checkConcurrency(concurrencyLimit, slots);
}

/** No event of a key may arrive while another holder certainly has one. */
function* oneHolder(view) {
  for (const [key, ofKey] of groupBy(view.receipts, (receipt) => receipt.key)) {
    const ofHolder = groupBy(ofKey, ({ holder }) => holder);
    let holds = [];
    for (const receipt of ofKey) {
      const heldUntilMs = heldUntil(receipt, ofHolder, view);
      // A delivery may have been taken back while it was on its way.
      if (heldUntilMs <= receipt.atMs) continue;
      holds = holds.filter(({ untilMs }) => untilMs > receipt.atMs);
      const rival = holds.find(({ holder }) => holder !== receipt.holder);
      if (rival)
        yield [
          'key order',
          `holders ${rival.holder} and ${receipt.holder} both had ${key}, at ${receipt.id}`,
        ];
      holds.push({ holder: receipt.holder, untilMs: heldUntilMs });
    }
  }
}
