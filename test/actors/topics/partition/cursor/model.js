import { findReady } from './ready-events.js';

/**
 * The rules of delivery, written for clarity instead of speed: every event ever published stays in
 * one list, and each question is answered by walking it.
 */
export class Model {
  events = [];
  nowMs = 1;

  constructor(policy) {
    this.policy = policy;
  }

  publish(key, isWanted = true) {
    const offset = this.events.length;
    this.events.push({
      offset,
      key,
      outcome: isWanted ? null : 'filtered',
      failures: 0,
      deliveryCount: 0,
      lease: null,
      dueMs: 0,
    });
  }

  /** Blocked events count, since they still hold up their key. */
  get unsettled() {
    return this.events.filter(({ outcome }) => outcome === null || outcome === 'blocked');
  }

  /** The unsettled events that must stay in order with this one, itself among them. */
  queueOf(event) {
    if (event.key === null || this.policy.ordering === 'none') return [event];
    return this.unsettled.filter(({ key }) => key === event.key);
  }

  /** What a consumer with room for everything would get. */
  deliverableTo({ holder, lastAttempts }) {
    return findReady(this.unsettled, this.policy, this.nowMs)
      .filter(({ queue }) => queue.holder === null || queue.holder === holder)
      .filter(
        ({ isLastAttempt }) =>
          lastAttempts === 'any' || isLastAttempt === (lastAttempts === 'only'),
      )
      .map(({ event }) => event);
  }

  send(event, holder, untilMs) {
    event.deliveryCount += 1;
    event.lease = { holder, untilMs };
  }

  ack(event) {
    if (this.unsettled.includes(event)) Object.assign(event, { outcome: 'acked', lease: null });
  }

  /** Ends the leases of these events, oldest first, and with each the later ones of its key. */
  fail(events, { release, deadLetter, delayMs }) {
    const { maxAttempts, backoffMs, maxBackoffMs, onExhausted } = this.policy;
    for (const event of events.toSorted((a, b) => a.offset - b.offset)) {
      if (event.lease === null && !deadLetter) continue;
      for (const other of this.queueOf(event)) if (other.offset >= event.offset) other.lease = null;
      if (release) {
        event.dueMs = this.nowMs + (delayMs ?? 0);
        continue;
      }
      event.failures += 1;
      if (deadLetter) event.outcome = 'dead';
      else if (event.failures === maxAttempts) {
        event.outcome = onExhausted === 'block' ? 'blocked' : 'dead';
      } else {
        const backoff = Math.min(backoffMs * 2 ** (event.failures - 1), maxBackoffMs);
        event.dueMs = this.nowMs + (delayMs ?? backoff);
      }
    }
  }

  pass(ms) {
    this.nowMs += ms;
    const overdue = this.events.filter(({ lease }) => lease && lease.untilMs <= this.nowMs);
    this.fail(overdue, {});
  }

  unblock() {
    for (const event of this.events) {
      if (event.outcome === 'blocked')
        Object.assign(event, { outcome: null, failures: 0, dueMs: 0 });
    }
  }
}
