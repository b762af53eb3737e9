import { groupBy } from '../../dist/src/lib/collections.js';

/**
 * Yields `[promise, detail]` for what is wrong with a `LaterLoad`'s history. Each entry of the log
 * has an `enteredMs`, by which it was there. No node's clock was more than `aheadMs` ahead of the
 * clients' clock, or more than `behindMs` behind it. With `lateMsMax`, nothing may be later than
 * that from `calmMs` on.
 */
export function* checkLater({ history, log, clocks }) {
  const view = { ...history, ...clocks, log, stored: groupBy(log, ({ id }) => id) };
  for (const rule of [enteredOnce, delayedEnter, inDueOrder, onTime, oneTimeFire, recurringFire])
    yield* rule(view);
}

function* enteredOnce({ stored, log, delayed, oneTime, recurring }) {
  for (const [id, { length }] of stored)
    if (length > 1) yield ['fires once', `${id} entered ${length} times`];
  const sent = [...delayed.flatMap(({ events }) => events), ...oneTime.flatMap(({ puts }) => puts)];
  const texts = new Map(sent.map(({ id, text }) => [id, text]));
  for (const { id, text } of log) {
    const isFiring = recurring.some(({ name }) => id.startsWith(`${name}@`));
    if (!isFiring && text !== texts.get(id)) yield ['faithful', `${id} came out as ${text}`];
  }
}

function* notEarly({ stored, aheadMs }, id, dueMs) {
  for (const { enteredMs } of stored.get(id) ?? []) {
    const earlyMs = dueMs - enteredMs - aheadMs;
    if (earlyMs > 0) yield ['not early', `${id} entered ${earlyMs} ms early by every clock`];
  }
}

/** The earliest that a delay can be over. */
const earliestDueMs = ({ delay, startMs }, { behindMs }) =>
  delay.atMs ?? startMs - behindMs + delay.delayMs;

function* delayedEnter(view) {
  for (const publish of view.delayed) {
    const { events, answersMs } = publish;
    if (new Set(answersMs).size > 1)
      yield ['safe retry', `${events[0].id} was given the times ${answersMs.join(' and ')}`];
    for (const { id } of events) {
      if (answersMs.length > 0 && !view.stored.has(id))
        yield ['durable', `${id} was confirmed, but never entered`];
      yield* notEarly(view, id, Math.max(earliestDueMs(publish, view), ...answersMs));
    }
  }
}

/** One whose time had passed counts as due when it was stored, so only the others can be overtaken. */
function* inDueOrder({ log, delayed, aheadMs }) {
  const publishes = new Map(delayed.flatMap((own) => own.events.map(({ id }) => [id, own])));
  for (const entries of groupBy(log, ({ partition }) => partition).values()) {
    let latest = { dueMs: -Infinity };
    for (const { id } of entries) {
      const { answersMs: [dueMs] = [], startMs, confirmedMs } = publishes.get(id) ?? {};
      if (dueMs === undefined) continue;
      const isFirst = dueMs === latest.dueMs ? confirmedMs < latest.startMs : dueMs < latest.dueMs;
      if (!isFirst && dueMs >= latest.dueMs) latest = { id, dueMs, startMs };
      if (isFirst && dueMs > confirmedMs + aheadMs)
        yield ['due order', `${latest.id} entered ahead of ${id}`];
    }
  }
}

function* onTime({ stored, delayed, oneTime, aheadMs, behindMs, calmMs, lateMsMax = Infinity }) {
  const waiting = [
    ...delayed.map((own) => ({ ...own, id: own.events[0].id, nextAtMs: own.answersMs[0] })),
    ...oneTime.map(({ puts }) => puts.at(-1)).filter(({ wasRetried }) => !wasRetried),
  ];
  for (const { id, nextAtMs, confirmedMs } of waiting) {
    // A time that has passed counts as the time of storing, by a clock that may be ahead.
    const dueMs = Math.max(nextAtMs, confirmedMs + aheadMs) + behindMs;
    const lateMs = stored.get(id)?.[0].enteredMs - Math.max(dueMs, calmMs);
    if (lateMs > lateMsMax) yield ['on time', `${id} entered ${lateMs} ms late by every clock`];
  }
}

function* oneTimeFire(view) {
  const { stored, aheadMs } = view;
  for (const { name, puts, outcome } of view.oneTime) {
    for (const [index, put] of puts.entries()) {
      // A try that was given up may have started the delay again, by another clock.
      const dueMs = Math.max(earliestDueMs(put, view), (!put.wasRetried && put.nextAtMs) || 0);
      yield* notEarly(view, put.id, dueMs);
      if (stored.has(put.id) && puts[index + 1]?.confirmedMs + aheadMs < dueMs)
        yield ['cancelled', `${name} fired ${put.id}, which had been replaced`];
    }
    const { id, wasRetried } = puts.at(-1);
    // The name is unknown if the answer to an earlier try, which cancelled it, was lost.
    const isCancelled = outcome === 'cancelled' || outcome === 'unknown';
    if (!isCancelled && !stored.has(id)) yield ['durable', `${name} never fired ${id}`];
    if (isCancelled && !wasRetried && stored.has(id))
      yield ['cancelled', `${name} fired, though its DELETE said ${outcome}`];
  }
}

function* recurringFire(view) {
  const { log, stored, aheadMs } = view;
  for (const { name, announcedMs, cancelledMs, wasRetried } of view.recurring) {
    for (const dueMs of new Set(announcedMs)) {
      const id = `${name}@${new Date(dueMs).toISOString()}`;
      if (!stored.has(id)) yield ['durable', `${id} was announced, but never fired`];
    }
    for (const { id, text } of log.filter((entry) => entry.id.startsWith(`${name}@`))) {
      const { time } = JSON.parse(text);
      if (id !== `${name}@${time}`) yield ['faithful', `${id} has the time ${time}`];
      yield* notEarly(view, id, Date.parse(time));
      if (!wasRetried && Date.parse(time) > cancelledMs + aheadMs)
        yield ['cancelled', `${id} fired after its DELETE`];
    }
  }
}
