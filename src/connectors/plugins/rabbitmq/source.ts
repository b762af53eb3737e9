import type { Channel, Message } from 'amqplib';
import { Condition } from '../../../lib/async.js';
import { systemClock } from '../../../lib/clock.js';
import type { Source } from '../../index.js';
import { BATCH_BYTES_MAX } from '../common/batch-size.js';
import { blamed, openConnection } from './connection.js';
import { exactHeaders } from './exact-headers.js';
import { recordOf } from './message.js';
import type { SourceConfig } from './settings.js';

/** How often the queue is asked for its length. */
const COUNT_MS = 2000;

export const readQueue: Source<SourceConfig> = async function* (config, context) {
  const { queue, prefetch } = config;
  const { id, signal } = context;
  // A quorum queue counts each message that comes back unacked, and discards it at its limit.
  await context.checkMesh();
  const connection = await openConnection(config, id, signal);
  const restoreIntegers = exactHeaders(connection.model);
  const changed = new Condition(systemClock);
  const arrived: Message[] = [];
  let failure: Error | undefined;
  let channel: Channel | undefined;
  const fail = (error = new Error('the connection is closed')) => {
    failure ??= error;
    changed.notify();
  };
  const receive = (message: Message | null) => {
    if (message) {
      restoreIntegers(message);
      arrived.push(message);
    } else failure ??= new Error(`RabbitMQ cancelled the consumer of ${queue}`);
    changed.notify();
  };
  const consume = async (on: Channel, count: number) => {
    await connection.inTime(on.prefetch(count));
    return (await connection.inTime(on.consume(queue, receive))).consumerTag;
  };
  /** The first consumer takes one message, so a run that stores nothing raises only one delivery count. */
  let probeTag: string | undefined;
  const ackUpTo = async (last: Message | undefined) => {
    // What cannot be acked any more is delivered again.
    if (!last || !channel || failure) return;
    if (probeTag !== undefined) {
      // In this order, since a queue may delete itself when its last consumer goes.
      await consume(channel, prefetch);
      await connection.inTime(channel.cancel(probeTag));
      probeTag = undefined;
    }
    channel.ack(last, true);
  };

  try {
    connection.model.on('close', fail);
    channel = (await connection.inTime(connection.model.createChannel())).on('error', fail);
    probeTag = await consume(channel, 1);
    for (let countAtMs = 0, lag = 0; !signal.aborted;) {
      if (failure) throw failure;
      if (systemClock.now() >= countAtMs) {
        lag = (await connection.inTime(channel.checkQueue(queue))).messageCount;
        countAtMs = systemClock.now() + COUNT_MS;
      }
      const messages = takeBatch(arrived);
      yield { records: messages.map(recordOf), lag, confirm: () => ackUpTo(messages.at(-1)) };
      if (arrived.length === 0) await changed.wait(countAtMs, signal);
    }
  } catch (error) {
    throw blamed('queue', failure ?? error);
  } finally {
    fail();
    await connection.close(channel);
  }
};

/** Messages wait outside the heap. Made into text all at once, large ones would exhaust it at each start. */
function takeBatch(arrived: Message[]): Message[] {
  let bytes = 0;
  const last = arrived.findIndex(({ content }) => (bytes += content.length) >= BATCH_BYTES_MAX);
  return arrived.splice(0, last === -1 ? arrived.length : last + 1);
}
