import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { BenchEvent } from '../../src/cli/bench/events.js';
import { sum } from '../../src/lib/collections.js';
import { DEFAULT_TOPIC_SETTINGS } from '../../src/model/topic.js';
import { actormesh, serve } from './actormesh.js';
import type { Server, System } from './system.js';

const SCRIPTS = new URL('../../../scripts/servers/', import.meta.url);
const COMMIT_MS = 100;

const { hasMaven, NO_MAVEN } = (await import(new URL('maven.js', SCRIPTS).href)) as {
  hasMaven: () => boolean;
  NO_MAVEN: string;
};
const skipReason = () => (hasMaven() ? undefined : NO_MAVEN);

async function start(folder: string): Promise<Server> {
  const { startKafka } = (await import(new URL('kafka.js', SCRIPTS).href)) as {
    startKafka: (
      folder: string,
    ) => Promise<{ address: string; pid: number; stop: () => Promise<void> }>;
  };
  const { address, pid, stop } = await startKafka(folder);
  return { address, pids: [pid], stop };
}

export const actormeshOnKafka: System = {
  ...actormesh,
  skipReason,
  async start(folder) {
    const kafka = await start(folder);
    const config = join(folder, 'config.json');
    await writeFile(
      config,
      JSON.stringify({ storage: { type: 'kafka', kafka: { brokers: [kafka.address] } } }),
    );
    const mesh = await serve(join(folder, 'data'), '--config', config);
    return {
      ...mesh,
      pids: [...mesh.pids, ...kafka.pids],
      stop: () => mesh.stop().then(() => kafka.stop()),
    };
  },
};

/** The client that the mesh uses: a record for each event with `acks=all`, and offsets committed on a timer. */
export const kafka: System = {
  name: 'kafka',
  skipReason,
  start,

  async open(address, topic) {
    const { Admin, Consumer, Producer } = await import('@platformatic/kafka');
    const options = {
      clientId: 'bench',
      bootstrapBrokers: [address],
      retries: 50,
      retryDelay: 100,
    };
    const admin = new Admin(options);
    await admin.createTopics({ topics: [topic], partitions: DEFAULT_TOPIC_SETTINGS.partitions });
    while (!(await admin.listTopics()).includes(topic)) await sleep(10);
    const producer = new Producer(options);
    const consumer = new Consumer({
      ...options,
      groupId: topic,
      autocommit: COMMIT_MS,
      maxWaitTime: 100,
    });
    const stream = await consumer.consume({ topics: [topic], mode: 'earliest' });
    const partitions = Array.from(
      { length: DEFAULT_TOPIC_SETTINGS.partitions },
      (_, index) => index,
    );

    async function backlog(): Promise<number> {
      const [ends, committed] = await Promise.all([
        consumer.listOffsets({ topics: [topic] }),
        consumer.listCommittedOffsets({ topics: [{ topic, partitions }] }),
      ]);
      const total = (offsets: bigint[] = []) =>
        sum(offsets, (offset) => Math.max(0, Number(offset)));
      return total(ends.get(topic)) - total(committed.get(topic));
    }

    return {
      copies: 1,
      publish: (events) =>
        producer.send({
          acks: -1,
          messages: events.map((event) => ({
            topic,
            key: Buffer.from(event.partitionkey),
            value: Buffer.from(JSON.stringify(event)),
          })),
        }),
      consume(_, onEvent) {
        stream.on('data', ({ value }) => onEvent(JSON.parse(value.toString()) as BenchEvent, 0));
        return Promise.resolve();
      },
      async finish() {
        while ((await backlog()) > 0) await sleep(COMMIT_MS / 10);
      },
      backlog,
      async close() {
        await stream.close();
        await Promise.all([admin.close(), producer.close(), consumer.close()]);
      },
    };
  },
};
