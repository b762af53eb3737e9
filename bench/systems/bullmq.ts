import { Redis } from 'ioredis';
import type { BenchEvent } from '../../src/cli/bench/events.js';
import type { DelayingSession } from './delaying.js';
import { redis } from './redis.js';
import type { System } from './system.js';

/** BullMQ on the same Redis: jobs are added in bulk, and removed as they complete. */
export const bullMq: System = {
  ...redis,
  name: 'bullmq',

  async open(address, name): Promise<DelayingSession> {
    const { Queue, Worker } = await import('bullmq');
    const options = { retryStrategy: () => null, maxRetriesPerRequest: null };
    const [writer, reader] = [new Redis(address, options), new Redis(address, options)];
    const queue = new Queue(name, {
      connection: writer,
      defaultJobOptions: { removeOnComplete: true },
    });
    await queue.waitUntilReady();
    let stop = () => Promise.resolve();

    return {
      copies: 1,
      publish: (events) => queue.addBulk(events.map((data) => ({ name: 'event', data }))),
      publishFor(events, dueMsOf) {
        const timestamp = Date.now();
        const optionsOf = (event: BenchEvent) => ({ timestamp, delay: dueMsOf(event) - timestamp });
        return queue.addBulk(
          events.map((data) => ({ name: 'event', data, opts: optionsOf(data) })),
        );
      },
      async consume(concurrency, onEvent) {
        const handle = ({ data }: { data: BenchEvent }) => {
          onEvent(data, 0);
          return Promise.resolve();
        };
        const worker = new Worker(name, handle, { connection: reader, concurrency });
        stop = () => worker.close();
        await worker.waitUntilReady();
      },
      finish: () => stop(),
      backlog: () => queue.getJobCountByTypes('waiting', 'active', 'delayed', 'failed'),
      async close() {
        await queue.close();
        await Promise.all([writer.quit(), reader.quit()]);
      },
    };
  },
};
