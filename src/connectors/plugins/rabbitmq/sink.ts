import type { ConfirmChannel, Options } from 'amqplib';
import { messageOf } from '../../../lib/errors.js';
import { BadSetting, type Refusal, type Sink, type SinkEntry } from '../../index.js';
import { blamed, openConnection } from './connection.js';
import type { SinkConfig } from './settings.js';

const SHORT_STRING_BYTES_MAX = 255;
/** RabbitMQ tells its limit only in this error, as it closes the channel. */
const TOO_LARGE = /message size \d+ is larger than (?:configured )?max size (\d+)/;

export const openExchangeSink: Sink<SinkConfig> = async (config, { id, signal }) => {
  const connection = await openConnection(config, id, signal);
  signal.addEventListener('abort', () => void connection.close());
  let channel: ConfirmChannel | undefined;
  /** Why the channel is of no more use. A confirm that fails does not say. */
  let failure: Error | undefined;
  let messageBytesMax = Infinity;
  connection.model.on('close', (error) => (failure ??= error));
  return { writeBatch, close: () => connection.close() };

  async function writeBatch(entries: readonly SinkEntry[]): Promise<Refusal[]> {
    try {
      return await publish(entries);
    } catch (thrown) {
      const error = failure ?? thrown;
      const limit = Number(TOO_LARGE.exec(messageOf(error))?.[1]);
      if (!(limit < messageBytesMax)) throw blamed('exchange', error);
      messageBytesMax = limit;
      channel = failure = undefined;
      return writeBatch(entries);
    }
  }

  async function publish(entries: readonly SinkEntry[]): Promise<Refusal[]> {
    const { exchange = '', routingKey = '' } = config;
    channel ??= await openChannel();
    const refusals: Refusal[] = [];
    for (const [index, entry] of entries.entries()) {
      const content = Buffer.from(entry.text);
      if (content.length <= messageBytesMax)
        channel.publish(exchange, routingKey, content, optionsOf(entry));
      else refusals.push({ index, reason: `RabbitMQ takes at most ${messageBytesMax} bytes` });
    }
    await connection.inTime(channel.waitForConfirms());
    // A message that no queue takes is confirmed too, after it has been returned.
    if (failure) throw failure;
    return refusals;
  }

  async function openChannel(): Promise<ConfirmChannel> {
    const opened = await connection.inTime(connection.model.createConfirmChannel());
    return opened
      .on('error', (error) => (failure ??= error))
      .on('return', () => {
        // All events take one route, so it is not this one's fault.
        failure ??= new BadSetting(['exchange', 'routingKey'], 'they lead to no queue');
      });
  }
};

function optionsOf({ attributes, trace }: SinkEntry): Options.Publish {
  const ifShort = (text: string) =>
    Buffer.byteLength(text) <= SHORT_STRING_BYTES_MAX ? text : undefined;
  return {
    mandatory: true,
    persistent: true,
    contentType: 'application/cloudevents+json',
    messageId: ifShort(String(attributes.id)),
    type: ifShort(String(attributes.type)),
    headers: trace,
  };
}
