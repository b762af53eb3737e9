import type { ConfirmChannel, Options } from 'amqplib';
import { messageOf } from '../../../lib/errors.js';
import {
  BadSetting,
  type BatchSink,
  type Refusal,
  type Sink,
  type SinkEntry,
} from '../../index.js';
import { blamed, AmqpConnection } from './connection.js';
import type { SinkConfig } from './settings.js';

const SHORT_STRING_BYTES_MAX = 255;
/** RabbitMQ tells its limit only so, as it closes the channel. */
const TOO_LARGE = /message size \d+ is larger than (?:configured )?max size (\d+)/;

export const openExchangeSink: Sink<SinkConfig> = async (config, { id, signal }) => {
  const connection = await AmqpConnection.open(config, id, signal);
  signal.addEventListener('abort', () => void connection.close());
  return new ExchangeSink(connection, config);
};

class ExchangeSink implements BatchSink {
  readonly #connection: AmqpConnection;
  readonly #config: SinkConfig;
  #channel: ConfirmChannel | undefined;
  /** Why the channel is of no more use. A confirm that fails does not say. */
  #failure: Error | undefined;
  #messageBytesMax = Infinity;

  constructor(connection: AmqpConnection, config: SinkConfig) {
    this.#connection = connection;
    this.#config = config;
    connection.model.on('close', (error) => (this.#failure ??= error));
  }

  async writeBatch(entries: readonly SinkEntry[]): Promise<Refusal[]> {
    try {
      return await this.#publish(entries);
    } catch (thrown) {
      const error = this.#failure ?? thrown;
      const limit = Number(TOO_LARGE.exec(messageOf(error))?.[1]);
      if (!(limit < this.#messageBytesMax)) throw blamed('exchange', error);
      this.#messageBytesMax = limit;
      this.#channel = this.#failure = undefined;
      return this.writeBatch(entries);
    }
  }

  close(): Promise<void> {
    return this.#connection.close();
  }

  async #publish(entries: readonly SinkEntry[]): Promise<Refusal[]> {
    const { exchange = '', routingKey = '' } = this.#config;
    const channel = (this.#channel ??= await this.#openChannel());
    const refusals: Refusal[] = [];
    for (const [index, entry] of entries.entries()) {
      const content = Buffer.from(entry.text);
      if (content.length <= this.#messageBytesMax)
        channel.publish(exchange, routingKey, content, optionsOf(entry));
      else
        refusals.push({ index, reason: `RabbitMQ takes at most ${this.#messageBytesMax} bytes` });
    }
    await this.#connection.inTime(channel.waitForConfirms());
    // A message that no queue takes is confirmed too, after it has been returned.
    if (this.#failure) throw this.#failure;
    return refusals;
  }

  async #openChannel(): Promise<ConfirmChannel> {
    const channel = await this.#connection.inTime(this.#connection.model.createConfirmChannel());
    return channel
      .on('error', (error) => (this.#failure ??= error))
      .on('return', () => {
        // All events take one route, so it is not this one's fault.
        this.#failure ??= new BadSetting(['exchange', 'routingKey'], 'they lead to no queue');
      });
  }
}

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
