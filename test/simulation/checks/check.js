import { OpenRecord } from '../../../dist/src/actors/topics/log/record.js';
import { partitionAddresses } from '../../../dist/src/actors/topics/protocol.js';
import { groupBy } from '../../../dist/src/lib/collections.js';
import { checkLater } from '../../chaos/check-later.js';
import { checkLog } from '../../chaos/check-log.js';
import { checkDedupe } from '../../chaos/dedupe.js';
import { checkFollowUps } from '../../chaos/follow-ups.js';
import { checkTasks } from '../../chaos/tasks.js';
import { checkDeliveries } from './delivery.js';

const HAND_OFF_MS_MAX = 500;

/** Yields `[promise, detail]` for each promise that a finished run has broken. */
export function* check(run, { topic, subscriptions, deadLetters, tasks, later, deduped, effects }) {
  const { world, history, ledger, plan } = run;
  const log = readLog(run, topic);
  const { publishes, repeats, receipts, sent } = history;
  // A local publish may be overtaken, or lost with its disk, so it is held to rules of its own.
  const ordinary = publishes.map((each) =>
    each.isLocal ? { ...each, confirmedMs: Infinity } : each,
  );
  yield* checkLog({ publishes: [...ordinary, ...repeats], receipts }, log);
  yield* localPublishesArrive(history, log);
  yield* pipelinesKeepOrder(publishes, log);
  if (tasks) yield* checkTasks(...tasks);
  if (plan.isGraceful) yield* publishingGoesOn(publishes);
  if (later) {
    const clocks = {
      aheadMs: plan.skewMsMax,
      behindMs: -world.wallShiftMs,
      lateMsMax: plan.lateMsMax,
      calmMs: plan.isGraceful ? 0 : run.calmAtMs,
    };
    yield* checkLater({ history: later.load.history, log: readLog(run, later.topic), clocks });
  }
  if (deduped)
    yield* checkDedupe({ history: deduped.load.history, log: readLog(run, deduped.topic) });
  if (effects) yield* checkEffects(run, effects.topic, deadLetters);

  for (const { name, incarnation, options } of subscriptions) {
    const own = (items) => items.filter(({ group }) => group === name);
    const violations = checkDeliveries({
      leases: ledger.leases.filter(({ subscription }) => subscription === incarnation),
      receipts: own(receipts),
      sent: own(sent),
      deadLetters: own(deadLetters),
      log,
      ledger,
      plan,
      // A limit that changes has no one bound to hold the deliveries to.
      options: plan.changesFlow ? {} : options,
      permits: ledger.permits,
      jumps: ledger.limiterMovesMs.map((atMs) => ({ atMs, byMs: plan.skewMsMax })),
    });
    for (const [promise, detail] of violations) yield [promise, `group ${name}: ${detail}`];
  }
}

export function checkEffects(run, topic, deadLetters) {
  const deadIds = deadLetters.filter(({ group }) => group === 'a').map(({ id }) => id);
  return [...checkFollowUps({ runs: run.history.runs, log: readLog(run, topic), deadIds })];
}

function readLog({ cluster, ledger }, topic) {
  return partitionAddresses(topic).flatMap((address, partition) =>
    cluster.storage.stored.log.recordsOf(address).flatMap((record) =>
      OpenRecord.open(record)
        .events()
        .map(({ json, key, offset }) => {
          const text = Buffer.from(json).toString();
          const enteredMs = ledger.appendedMs.get(record);
          return { id: JSON.parse(text).id, text, key, partition, offset, enteredMs };
        }),
    ),
  );
}

function* localPublishesArrive({ publishes, lostMessages }, log) {
  const stored = new Set(log.map(({ id }) => id));
  for (const { id, text, isLocal, confirmedMs } of publishes) {
    if (!isLocal || confirmedMs === Infinity || stored.has(id)) continue;
    if (lostMessages.some((message) => message.includes(text))) continue;
    yield ['durable', `${id} was confirmed locally, but is not in the log`];
  }
}

function* pipelinesKeepOrder(publishes, log) {
  const offsets = new Map(log.map(({ id, offset }) => [id, offset]));
  const pipelined = publishes.filter(({ isLocal }) => !isLocal);
  for (const ofKey of groupBy(pipelined, ({ key }) => key).values()) {
    for (const [place, { id }] of ofKey.entries()) {
      const before = ofKey[place - 1]?.id;
      if (offsets.get(id) < offsets.get(before)) yield ['key order', `${id} overtook ${before}`];
    }
  }
}

function* publishingGoesOn(publishes) {
  for (const { id, waitedMs } of publishes) {
    if (waitedMs > HAND_OFF_MS_MAX) yield ['graceful hand-off', `${id} waited ${waitedMs} ms`];
  }
}
