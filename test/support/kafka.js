import { randomUUID } from 'node:crypto';
import { Admin, Consumer, Producer } from '@platformatic/kafka';
import { groupBy } from '../../dist/src/lib/collections.js';
import { startKafka as start } from '../../scripts/servers/kafka.js';
import { hasMaven, NO_MAVEN } from '../../scripts/servers/maven.js';
import { scratchFolder } from './folders.js';
import { eventually } from './wait.js';

/** A Kafka server until the test ends. Without Java the file is skipped, except in CI. */
export async function startKafka(t, options) {
  if (!hasMaven() && !process.env.CI) {
    t.plan(0, NO_MAVEN);
    process.exit();
  }
  // For working on a test without waiting for a server each time.
  if (process.env.KAFKA_ADDRESS && !options?.secure) return { address: process.env.KAFKA_ADDRESS };
  const kafka = await start(scratchFolder(), options);
  t.teardown(() => kafka.stop());
  return kafka;
}

export const onKafka = ({ address }) => ({
  storage: { type: 'kafka', kafka: { brokers: [address] } },
});
export const kafkaEnvironment = ({ address }) => ({
  ACTORMESH_STORAGE_TYPE: 'kafka',
  ACTORMESH_STORAGE_KAFKA_BROKERS: address,
});

/** Kafka as any other program uses it, through the client's producer, consumer and admin. */
export class Outsider {
  #options;

  constructor(t, { address }) {
    this.#options = {
      clientId: 'outsider',
      bootstrapBrokers: [address],
      retries: 30,
      retryDelay: 200,
    };
    this.admin = new Admin(this.#options);
    this.producer = new Producer(this.#options);
    t.teardown(() => Promise.all([this.admin.close(), this.producer.close()]));
  }

  async create(topic, partitions = 1, configs = {}) {
    const listed = Object.entries(configs).map(([name, value]) => ({ name, value }));
    await this.admin.createTopics({ topics: [topic], partitions, configs: listed });
    await eventually(() => this.has(topic));
  }

  async has(topic) {
    return (await this.admin.listTopics()).includes(topic);
  }

  /** Each record has `value`, and may have `key` and `headers`, as text or bytes. */
  async send(topic, records, options, sender = this.producer) {
    const bytes = (given) => (given === undefined || given === null ? null : Buffer.from(given));
    const messages = records.map(({ key, value, headers = {}, partition = 0 }) => ({
      ...{ topic, partition, key: bytes(key), value: bytes(value) },
      headers: new Map(Object.entries(headers).map((pair) => pair.map(bytes))),
    }));
    // If one partition of a new topic is not ready, the client repeats the others of its request too.
    for (const own of groupBy(messages, ({ partition }) => partition).values())
      await sender.send({ messages: own, ...options });
  }

  async beginTransaction(t) {
    const producer = new Producer({
      ...this.#options,
      idempotent: true,
      transactionalId: randomUUID(),
    });
    t.teardown(() => producer.close());
    return producer.beginTransaction();
  }

  /** The committed records, by partition and offset. */
  async read(topic) {
    const consumer = new Consumer({
      ...this.#options,
      groupId: randomUUID(),
      autocommit: false,
      maxWaitTime: 100,
    });
    try {
      const stream = await consumer.consume({
        topics: [topic],
        mode: 'earliest',
        maxFetches: 12,
        isolationLevel: 1,
        maxBytes: 16 << 20,
      });
      const records = await stream.toArray();
      return records
        .map(({ partition, offset, key, value, headers }) => ({
          ...{ partition, offset: Number(offset), key: key?.toString(), text: value?.toString() },
          headers: Object.fromEntries(Array.from(headers, (pair) => pair.map(String))),
        }))
        .sort((a, b) => a.partition - b.partition || a.offset - b.offset);
    } finally {
      await consumer.close(true);
    }
  }

  /** In the form that the chaos checker takes. */
  readLog = async (_api, topic) =>
    (await this.read(topic)).map((record) => ({ ...record, id: JSON.parse(record.text).id }));
}
