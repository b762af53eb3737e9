import { setTimeout as sleep } from 'node:timers/promises';
import { AckPolicy, connect, type ConsumerMessages, nanos, StorageType } from 'nats';
import type { BenchEvent } from '../../src/cli/bench/events.js';
import { type NatsShape, natsSkipReason, startNats } from './nats.js';
import type { System } from './system.js';

const DURABLE = 'bench';
const TIMEOUT_MS = 60_000;
const ACK_CHECK_MS = 5;

/** A message for each event: pipelined publishes, and a pull consumer whose acks are not awaited. */
export function jetStream(name: string, shape: NatsShape): System {
  return {
    name,
    skipReason: natsSkipReason,
    start: (folder) => startNats(folder, shape),

    async open(address, stream) {
      const nats = await connect({ servers: address.split(',') });
      const client = nats.jetstream({ timeout: TIMEOUT_MS });
      const { streams, consumers } = await client.jetstreamManager();
      await streams.add({
        name: stream,
        subjects: [stream],
        storage: StorageType.File,
        num_replicas: shape.servers,
      });
      await consumers.add(stream, {
        durable_name: DURABLE,
        ack_policy: AckPolicy.Explicit,
        ack_wait: nanos(TIMEOUT_MS),
      });
      let messages: ConsumerMessages | undefined;

      async function backlog(): Promise<number> {
        const info = await consumers.info(stream, DURABLE);
        return info.num_pending + info.num_ack_pending;
      }

      return {
        copies: 1,
        publish: (events) =>
          Promise.all(events.map((event) => client.publish(stream, JSON.stringify(event)))),
        async consume(inFlight, onEvent) {
          await consumers.update(stream, DURABLE, { max_ack_pending: inFlight });
          const consumer = await client.consumers.get(stream, DURABLE);
          messages = await consumer.consume({
            max_messages: inFlight,
            callback(message) {
              onEvent(message.json<BenchEvent>(), 0);
              message.ack();
            },
          });
        },
        async finish() {
          while ((await backlog()) > 0) await sleep(ACK_CHECK_MS);
          await messages?.close();
        },
        backlog,
        async close() {
          // Or every round would leave its Raft groups to the next.
          await streams.delete(stream);
          await nats.close();
        },
      };
    },
  };
}
