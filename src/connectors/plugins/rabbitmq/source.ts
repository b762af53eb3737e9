import type { Channel, Message } from 'amqplib';
import { Condition } from '../../../model/async.js';
import { systemClock } from '../../../model/clock.js';
import type { Source } from '../../index.js';
import { blame, Connection } from './connection.js';
import type { SourceConfig } from './settings.js';
import { recordOf } from './message.js';

/** How often the queue is asked for its length. */
const COUNT_MS = 2000;

export const readQueue: Source<SourceConfig> = async function* (config, { id, signal }) {
  const { queue, prefetch } = config;
  const connection = await Connection.open(config, id, signal);
  const changed = new Condition(systemClock);
  const arrived: Message[] = [];
  let failure: Error | undefined;
  let channel: Channel | undefined;
  const fail = (error = new Error('the connection is closed')) => {
    failure ??= error;
    changed.notify();
  };
  const receive = (message: Message | null) => {
    if (message) arrived.push(message);
    else failure ??= new Error(`RabbitMQ cancelled the consumer of ${queue}`);
    changed.notify();
  };
  // What cannot be acked any more is delivered again.
  const ackUpTo = (last: Message | undefined) => {
    if (last && !failure) channel?.ack(last, true);
  };

  try {
    connection.model.on('close', fail);
    channel = (await connection.answer(connection.model.createChannel())).on('error', fail);
    await connection.answer(channel.prefetch(prefetch));
    await connection.answer(channel.consume(queue, receive));
    for (let countAtMs = 0, lag = 0; !signal.aborted;) {
      if (failure) throw failure;
      if (systemClock.now() >= countAtMs) {
        lag = (await connection.answer(channel.checkQueue(queue))).messageCount;
        countAtMs = systemClock.now() + COUNT_MS;
      }
      const messages = arrived.splice(0);
      yield { records: messages.map(recordOf), lag, confirm: () => ackUpTo(messages.at(-1)) };
      if (arrived.length === 0) await changed.wait(countAtMs, signal);
    }
  } catch (error) {
    throw blame('queue', failure ?? error);
  } finally {
    fail();
    await connection.close(channel);
  }
};
