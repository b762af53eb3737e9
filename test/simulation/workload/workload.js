import { sum } from '../../../dist/src/lib/collections.js';
import { planFlow } from '../plan.js';
import { CONTEXT } from '../world/server.js';
import { insist } from './connection.js';
import { consumeByPoll, consumeByStream } from './consumers.js';
import { administer, publishInOrder, publishLocally, rounds, TOPIC } from './publishers.js';

/** Makes the topic and its groups, and starts the consumers. Resolves to the groups' definitions. */
export async function startConsumers(run) {
  const { world, plan } = run;
  const admin = (what, task) => insist(run, 'operator', what, task);
  const { topic } = await admin('define', ({ topics }) =>
    topics.define(CONTEXT, TOPIC, { partitions: plan.partitions }),
  );
  for (const group of plan.groups) {
    for (const client of [`${group}-1`, `${group}-2`]) {
      const request = {
        clientId: client,
        topic: TOPIC,
        group,
        options: { ...plan.subscription, filters: plan.filters, ...(group === 'a' && plan.flow) },
      };
      await admin('subscribe', ({ subscribing }) => subscribing.subscribe(CONTEXT, request));
      void world.random.pick([consumeByPoll, consumeByStream])(run, { client, group });
    }
  }
  const listed = await admin('list', ({ subscriptions }) => subscriptions.list(CONTEXT));
  return { topic, subscriptions: listed.map(({ subscription }) => subscription) };
}

/** Resolves once the run is calm and every publish is confirmed. */
export function publishAll(run, { subscriptions }) {
  return Promise.all([
    publishInOrder(run, 'p1', { hasPoison: true }),
    publishInOrder(run, 'p2', { hasPoison: false }),
    publishLocally(run, 'local'),
    administer(run, 'operator', subscriptions.find(({ name }) => name === 'a').id),
    run.plan.changesFlow && changeFlow(run),
  ]);
}

async function changeFlow(run) {
  for await (const round of rounds(run)) {
    if (round % 2 === 0) continue;
    const options = planFlow(run.world.random);
    const request = { clientId: 'a-1', topic: TOPIC, group: 'a', update: true, options };
    await insist(run, 'operator', `set ${JSON.stringify(options)}`, ({ subscribing }) =>
      subscribing.subscribe(CONTEXT, request),
    );
  }
}

/** Waits for the group a without asking the mesh, which would wake a cursor that has overslept. */
export function untilConsumed({ world, history, ledger }, { subscriptions }) {
  const { incarnation } = subscriptions.find(({ name }) => name === 'a');
  const placeOf = ({ partition, offset }) => `${partition}:${offset}`;
  return world.until(() => {
    const settled = new Set(
      [
        ...history.receipts.filter(
          ({ group, settlement }) => group === 'a' && settlement?.kind === 'ack',
        ),
        ...ledger.leases.filter(
          ({ subscription, end }) => subscription === incarnation && end === 'settled',
        ),
      ].map(placeOf),
    );
    return history.publishes.every((publish) => publish.isLocal || settled.has(placeOf(publish)));
  });
}

/** Waits until the mesh says that it has no work left, and resolves to its dead letters. */
export async function drain(run, { subscriptions }) {
  const { world, cluster } = run;
  const admin = (what, task) => insist(run, 'operator', what, task);
  await world.until(() => cluster.machines.every(({ mailbox }) => mailbox.entries.length === 0));
  for (; ; await world.sleep(1000)) {
    const reports = [];
    for (const { id } of subscriptions) {
      const report = await admin('describe', (mesh) => mesh.subscriptions.describe(CONTEXT, id));
      reports.push(report.progress);
    }
    if (reports.some(({ backlog }) => backlog > 0)) continue;
    const { entries } = await admin('browse', ({ deadLetters }) =>
      deadLetters.browse(CONTEXT, { topic: TOPIC }, { max: 1000 }),
    );
    if (entries.length < sum(reports, ({ deadLettered }) => deadLettered)) continue;
    return entries.map(({ json, note }) => ({
      id: JSON.parse(Buffer.from(json)).id,
      group: subscriptions.find(({ id }) => id === note.subscriptionId).name,
    }));
  }
}
