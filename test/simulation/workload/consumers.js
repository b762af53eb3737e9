import { groupBy } from '../../../dist/src/lib/collections.js';
import { FOLLOW_UP_TOPIC, newRun } from '../../chaos/follow-ups.js';
import { CONTEXT } from '../world/server.js';
import { backOff, Connection, insist } from './connection.js';
import { eventOf } from './publishers.js';

const POLL_MS = 3000;

/** Notes what has arrived, and settles it: in order within a key, and through any node. */
function receive(run, { client, group }, holder, batches) {
  const { world, history } = run;
  const atMs = world.nowMs;
  const receipts = batches.flatMap(({ source: { partition }, deliveries }) =>
    deliveries.map(({ json, deliveryId, offset, deliveryCount }) => {
      const text = Buffer.from(json).toString();
      const { id, partitionkey: key } = JSON.parse(text);
      return { deliveryId, id, key, text, group, partition, offset, deliveryCount, holder, atMs };
    }),
  );
  if (receipts.length === 0) return;
  world.note(client, `gets ${receipts.map(({ id, deliveryCount }) => `${id}#${deliveryCount}`)}`);
  history.receipts.push(...receipts);
  void handle(run, client, receipts);
}

async function handle(run, client, receipts) {
  const { world, plan } = run;
  const { random } = world;
  const isSlow = !run.isCalm && random.chance(0.1);
  await world.sleep(random.scaled(1, isSlow ? 3 * plan.subscription.ackTimeoutMs : 50));
  const outcomes = { ack: [], nack: [] };
  for (const ofKey of groupBy(receipts, ({ key }) => key).values()) {
    // A failure takes back the later events of its key, so those are left alone.
    const failed = ofKey.findIndex(({ id }) => id.startsWith('poison') || random.chance(0.04));
    outcomes.ack.push(...(failed < 0 ? ofKey : ofKey.slice(0, failed)));
    if (failed >= 0) outcomes.nack.push(ofKey[failed]);
  }
  for (const [kind, own] of Object.entries(outcomes)) {
    if (own.length === 0) continue;
    if (kind === 'ack' && plan.hasFollowUps && own[0].group === 'a') {
      for (const receipt of own) await ackWithFollowUps(run, client, receipt);
      continue;
    }
    const settlement = { kind, startMs: world.nowMs, confirmedMs: Infinity };
    for (const receipt of own) receipt.settlement = settlement;
    const ids = own.map(({ deliveryId }) => deliveryId);
    const isPutOff = kind === 'nack' && plan.delayMsMax > 0 && !run.isCalm;
    const delayMs = isPutOff ? Math.round(random.scaled(100, plan.delayMsMax)) : undefined;
    const stale = await insist(run, client, `${kind} ${own.map(({ id }) => id)}`, (mesh) =>
      mesh.settling.settle(CONTEXT, ids, { kind, delayMs }),
    );
    if (kind === 'ack' && stale.length > 0) world.violate('any node', `${stale} was called stale`);
    settlement.confirmedMs = world.nowMs;
  }
}

async function ackWithFollowUps(run, client, receipt) {
  const { world, history } = run;
  const handling = newRun(history.runs, receipt.id);
  const followUps = handling.followUps.map(({ text }) => ({
    topic: FOLLOW_UP_TOPIC,
    event: eventOf(text),
  }));
  receipt.settlement = { kind: 'ack', startMs: world.nowMs, confirmedMs: Infinity };
  const { isStale, isPublished } = await insist(
    run,
    client,
    `ack ${receipt.id} and publish`,
    (mesh) => mesh.settling.ackAndPublish(CONTEXT, receipt.deliveryId, followUps),
  );
  if (isStale) world.violate('any node', `${receipt.deliveryId} was called stale`);
  receipt.settlement.confirmedMs = world.nowMs;
  handling.isPublished = isPublished;
}

export async function consumeByPoll(run, member) {
  const { client } = member;
  for (;;) {
    const connection = await Connection.open(run, client);
    const gone = new AbortController();
    void connection.closed.then(() => connection.toServer(() => gone.abort('gone')));
    for (;;) {
      const max = run.world.random.integer(1, 8);
      const options = { max, timeoutMs: POLL_MS, signal: gone.signal };
      const poll = (mesh) => mesh.consuming.poll(CONTEXT, client, options);
      const answer = await connection.request('poll', poll, 2 * POLL_MS);
      if (!answer) break;
      receive(run, member, {}, answer.value);
    }
    connection.close();
    await backOff(run);
  }
}

export async function consumeByStream(run, member) {
  const { world } = run;
  for (;;) {
    const connection = await Connection.open(run, member.client);
    const holder = { server: connection.server, worker: connection.worker, hungUpAtMs: Infinity };
    const sink = {
      usesCredit: false,
      window: () => Infinity,
      deliver(batch) {
        const { partition } = batch.source;
        for (const { offset, deliveryCount } of batch.deliveries) {
          run.history.sent.push({ group: member.group, partition, offset, deliveryCount, holder });
        }
        connection.toClient(() => receive(run, member, holder, [batch]));
      },
      end: () => connection.drop(),
    };
    const answer = await connection.request('stream', async (mesh) => {
      const stream = await mesh.consuming.openStream(
        await mesh.consuming.connect(CONTEXT, member.client),
        sink,
      );
      void connection.closed.then(() => connection.toServer(() => void stream.close(true)));
    });
    const hangUp = () => {
      if (!connection.isOpen) return;
      world.note(member.client, 'hangs up');
      holder.hungUpAtMs = world.nowMs;
      connection.close();
    };
    if (!answer) hangUp();
    else if (world.random.chance(0.3)) world.outside.after(world.random.between(0, 5000), hangUp);
    await connection.closed;
    await backOff(run);
  }
}
