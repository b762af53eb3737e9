import { OpenRecord } from '../../../dist/src/actors/topics/log/record.js';
import { partitionAddresses } from '../../../dist/src/actors/topics/protocol.js';
import { groupBy } from '../../../dist/src/lib/collections.js';
import { checkLog } from '../../chaos/check-log.js';
import { checkTasks } from '../../chaos/tasks.js';
import { checkDeliveries } from './delivery.js';

const HAND_OFF_MS_MAX = 500;

/** Yields `[promise, detail]` for each promise that a finished run has broken. */
export function* check(
  { cluster, history, ledger, plan },
  { topic, subscriptions, deadLetters, tasks },
) {
  const log = readLog(cluster.storage.stored, topic);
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

  for (const { name, incarnation } of subscriptions) {
    const own = (items) => items.filter(({ group }) => group === name);
    const violations = checkDeliveries({
      leases: ledger.leases.filter(({ subscription }) => subscription === incarnation),
      receipts: own(receipts),
      sent: own(sent),
      deadLetters: own(deadLetters),
      log,
      ledger,
      plan,
    });
    for (const [promise, detail] of violations) yield [promise, `group ${name}: ${detail}`];
  }
}

function readLog({ log }, topic) {
  return partitionAddresses(topic).flatMap((address, partition) =>
    log
      .recordsOf(address)
      .flatMap((record) => OpenRecord.open(record).events())
      .map(({ json, key, offset }) => {
        const text = Buffer.from(json).toString();
        return { id: JSON.parse(text).id, text, key, partition, offset };
      }),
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
