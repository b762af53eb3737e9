import { randomUUID } from 'node:crypto';
import { range } from '../../dist/src/lib/collections.js';
import { RocketMqCluster } from '../../dist/src/storage/rocketmq/cluster.js';
import { REQUEST } from '../../dist/src/storage/rocketmq/codes.js';
import { openRocketMq } from '../../dist/src/storage/rocketmq/index.js';
import { routeOf } from '../../dist/src/storage/rocketmq/topics.js';
import { connectorContract } from '../contracts/connector.js';
import { eventually } from '../support/wait.js';
import { EXACT, Stage } from './connector-brokers.js';

// The rocketmq plugin's tests, for a cluster of two brokers. rocketmq.test.js calls them.

const fresh = (name) => `${name}-${randomUUID().slice(0, 8)}`;

/** Writes and reads through the storage back end, which the Java client has vouched for. */
async function openOutsider(t, settings) {
  const cluster = new RocketMqCluster(settings);
  const broker = await openRocketMq({ ...settings, group: 'outsider' });
  t.teardown(() => Promise.all([cluster.close(), broker.close()]));
  const placeOf = (name, on, partition) => ({
    topic: { name, id: JSON.stringify([[on, partition + 1]]) },
    partition,
  });
  return {
    /** Creates the topic on a broker, or changes its number of queues there. */
    async shape(topic, on, count) {
      const queues = { readQueueNums: count, writeQueueNums: count, perm: 6 };
      const fields = {
        topic,
        defaultTopic: topic,
        ...queues,
        topicFilterType: 'SINGLE_TAG',
        order: false,
      };
      await cluster.toBroker(on, { code: REQUEST.createTopic, fields });
      await eventually(async () =>
        (await routeOf(cluster, topic)).some(
          (one) => one.brokerName === on && one.readQueueNums === count,
        ),
      );
    },
    remove: (topic, on) => cluster.toBroker(on, { code: REQUEST.deleteTopic, fields: { topic } }),
    async send(topic, on, queue, texts, key = null) {
      const place = placeOf(topic, on, queue);
      const records = texts.map((text) => ({
        timeMs: Date.now(),
        key,
        value: Buffer.from(text),
        headers: [],
      }));
      await broker.append(place, (await broker.claim(place)).writer, records);
    },
    async read(topic, on, queue) {
      const place = placeOf(topic, on, queue);
      if ((await broker.extent(place)).endOffset === 0) return [];
      return (await broker.read(place, 0, 1 << 24)).records;
    },
  };
}

/** `restart` starts the first broker again after it was killed. */
export function rocketMqConnector(t, { settings, brokers }, restart) {
  const open = async (t) => {
    const outsider = await openOutsider(t, settings);
    const topic = fresh('items');
    await outsider.shape(topic, 'broker-0', 2);
    return { outsider, topic, config: { ...settings, topic }, secret: { setting: 'secretKey' } };
  };
  connectorContract(t, {
    className: 'rocketmq',
    outage: { begin: brokers[0].stop, end: restart },
    async source(t) {
      const { outsider, topic, ...side } = await open(t);
      const put = (items) =>
        outsider.send(
          topic,
          'broker-0',
          (items[0].n / 10) % 2,
          items.map((item) => JSON.stringify(item)),
        );
      return { ...side, put };
    },
    async sink(t) {
      const { outsider, topic, ...side } = await open(t);
      const read = async () => {
        const queues = await Promise.all(
          range(2).map((queue) => outsider.read(topic, 'broker-0', queue)),
        );
        return queues.flat().map(({ value }) => JSON.parse(value).data);
      };
      // RocketMQ takes more than the mesh does, so there is no event that it refuses.
      return { ...side, read };
    },
  });

  t.test('a source keeps its offsets when queues are added before its own', async (t) => {
    const outsider = await openOutsider(t, settings);
    const topic = fresh('grown');
    await outsider.shape(topic, 'broker-1', 1);
    await outsider.send(topic, 'broker-1', 0, [EXACT], Buffer.from('k'));
    const stage = await Stage.open(t, 'rocketmq', {
      grown: ['source', { ...settings, topic }],
      missing: ['source', { ...settings, topic: fresh('missing') }],
    });
    t.match(await stage.events('grown', 1), [
      { id: `${topic}:broker-1/0:0`, type: 'rocketmq.record', partitionkey: 'k', raw: EXACT },
    ]);
    await outsider.shape(topic, 'broker-0', 1);
    await outsider.shape(topic, 'broker-1', 2);
    for (const [broker, queue] of [
      ['broker-0', 0],
      ['broker-1', 0],
      ['broker-1', 1],
    ])
      await outsider.send(topic, broker, queue, ['new']);
    t.strictSame(
      (await stage.events('grown', 4)).map(({ id }) => id.slice(topic.length + 1)).sort(),
      ['broker-0/0:0', 'broker-1/0:0', 'broker-1/0:1', 'broker-1/1:0'],
    );
    await stage.whileStopped(async () => {
      await outsider.remove(topic, 'broker-0');
      await outsider.shape(topic, 'broker-0', 1);
      await outsider.send(topic, 'broker-0', 0, ['again', 'and again']);
    });
    t.strictSame(
      (await stage.events('grown', 6)).map(({ data }) => data).slice(4),
      ['again', 'and again'],
      'a queue that is made anew is read whole, though it is longer than before',
    );
    await stage.failure('missing', /config\.topic: no broker that is up has a queue/);
  });
}
