import { range } from '../../../dist/src/lib/collections.js';
import { parseEvent, UNLIMITED } from '../../../dist/src/model/event/index.js';
import { CONTEXT } from '../world/server.js';
import { backOff, Connection, insist } from './connection.js';

export const TOPIC = 'orders';
const HOT_KEY_EVENTS = 12;
const IMPORT_EVENTS = 16;
const TENANTS = ['t1', 't2', 't3'];
const REGIONS = ['eu', 'us', undefined];
const ROUNDS_MAX = 14;

/** Rounds cost time to simulate, so they are few, and crowd around the moments of change. */
export async function* rounds(run) {
  const { world, commotion } = run;
  for (let round = 0; round < ROUNDS_MAX && !run.isCalm; round++) {
    yield round;
    await commotion.wait(world.outside.now() + world.random.between(500, 3000));
    await world.sleep(world.random.scaled(1, 60));
  }
}

/** The events of one key differ in these. */
function attributesText({ random }, tenant = random.pick(TENANTS)) {
  const region = random.pick(REGIONS);
  return `"tenant":"${tenant}",${region ? `"region":"${region}",` : ''}`;
}

function newPublish({ world, history, plan }, publisher, fields) {
  const id = `${fields?.isPoison ? 'poison' : 'e'}${history.publishes.length}`;
  const key = `${publisher}/${fields?.isHot ? 1 : world.random.integer(1, plan.keysPerPublisher)}`;
  const attributes = plan.flow ? attributesText(world, fields?.tenant) : '';
  const data = `{"big":637831257272814404,"price":1.10,"pad":"${'é'.repeat(world.random.scaled(1, 200))}"}`;
  const text = `{"specversion":"1.0","id":"${id}","source":"sim","type":"t","partitionkey":"${key}",${attributes}"data":${data}}`;
  const publish = { id, key, text, startMs: world.nowMs, confirmedMs: Infinity, ...fields };
  history.publishes.push(publish);
  return publish;
}

export const eventOf = (text) => parseEvent(Buffer.from(text), UNLIMITED);
const eventsOf = (batch) => batch.map(({ text }) => eventOf(text));
const idsOf = (batch) => batch.map(({ id }) => id).join();

/** Pipelines batches through a session, and after a failure sends the rest again, in order. */
export async function publishInOrder(run, name, { hasPoison }) {
  const { world, plan } = run;
  const { random } = world;
  let connection;
  let session;

  async function send(batch) {
    const [own, sentMs] = [session, world.nowMs];
    const answer = await connection.request(`publish ${idsOf(batch)}`, ({ publishing }) =>
      publishing.publish(CONTEXT, TOPIC, eventsOf(batch), own),
    );
    if (!answer) return false;
    const { partitions, offsets } = answer.value;
    batch.forEach((publish, place) => {
      const confirmed = { partition: partitions[place], offset: offsets[place] };
      const isFirst = publish.confirmedMs === Infinity;
      const times = { confirmedMs: world.nowMs, waitedMs: world.nowMs - sentMs };
      if (isFirst) Object.assign(publish, confirmed, times);
      else run.history.repeats.push({ ...publish, ...confirmed });
    });
    return true;
  }

  for await (const round of rounds(run)) {
    let batches = range(random.pick([1, 1, 2, 3])).map(() =>
      range(random.pick([1, 1, 2])).map(() => newPublish(run, name)),
    );
    if (plan.hasHotKey && !hasPoison && round % 6 === 0)
      batches.push(range(HOT_KEY_EVENTS).map(() => newPublish(run, name, { isHot: true })));
    if (hasPoison && round === 0) batches.push([newPublish(run, name, { isPoison: true })]);
    if (plan.flow && hasPoison && round % 6 === 1)
      batches.push(range(IMPORT_EVENTS).map(() => newPublish(run, name, { tenant: 't1' })));
    while (batches.length > 0) {
      if (!connection?.isOpen) {
        connection = await Connection.open(run, name);
        session = connection.mesh.publishing.openSession();
      }
      const sendings = [];
      for (const batch of batches) {
        sendings.push(send(batch));
        await world.sleep(random.scaled(1, 10));
      }
      const failed = (await Promise.all(sendings)).indexOf(false);
      if (failed < 0) break;
      batches = batches.slice(failed);
      connection.close();
      await backOff(run);
    }
  }
}

/** Events of each tenant on several keys. With a limit of 1, any slot that is still taken stops some. */
export async function publishToEachTenant(run) {
  const batch = TENANTS.flatMap((tenant) =>
    range(3).map(() => newPublish(run, 'last', { tenant })),
  );
  const { partitions, offsets } = await insist(
    run,
    'last',
    `publish ${idsOf(batch)}`,
    ({ publishing }) =>
      publishing.publish(CONTEXT, TOPIC, eventsOf(batch), publishing.openSession()),
  );
  for (const [place, publish] of batch.entries()) {
    const confirmed = { partition: partitions[place], offset: offsets[place] };
    Object.assign(publish, confirmed, { confirmedMs: run.world.nowMs });
  }
}

export async function publishLocally(run, name) {
  for await (const round of rounds(run)) {
    if (run.world.random.chance(0.4)) continue;
    const batch = range(1 + (round % 2)).map(() => newPublish(run, name, { isLocal: true }));
    await insist(run, name, `publish ${idsOf(batch)} locally`, ({ publishing }) =>
      publishing.publishLocally(CONTEXT, TOPIC, eventsOf(batch), publishing.openSession()),
    );
    for (const publish of batch) publish.confirmedMs = run.world.nowMs;
  }
}

/** Changes a definition through one node, and looks for the change through another. */
export async function administer(run, name, subscriptionId) {
  for await (const round of rounds(run)) {
    if (run.world.random.chance(0.6)) continue;
    const clientId = `visitor-${round}`;
    const visit = { clientId, topic: TOPIC, group: 'a', update: true, options: {} };
    await insist(run, name, `subscribe ${clientId}`, (mesh) =>
      mesh.subscribing.subscribe(CONTEXT, visit),
    );
    const listed = await insist(run, name, 'list', (mesh) => mesh.subscriptions.list(CONTEXT));
    const found = listed.find(({ subscription }) => subscription.id === subscriptionId);
    if (!found?.members.includes(clientId)) {
      run.world.violate('any node', `${clientId} has subscribed, but is not listed`);
    }
  }
}
