import { field, z } from '../../index.js';

const amqpConfig = z.strictObject({
  url: field.url('amqp', 'amqps'),
  /** In the place of the URL's, and with no need to escape it. */
  password: field.text.optional(),
});

export const sourceConfig = amqpConfig.extend({
  queue: field.text,
  /** Messages that are held and not yet acked. It bounds the memory, and the repeats after a crash. */
  prefetch: field.integer(1, 65_535).default(250),
});

export const sinkConfig = amqpConfig.extend({
  /** By default, the one that routes to the queue which `routingKey` names. */
  exchange: field.text.optional(),
  routingKey: field.text.optional(),
});

export type AmqpConfig = z.output<typeof amqpConfig>;
export type SourceConfig = z.output<typeof sourceConfig>;
export type SinkConfig = z.output<typeof sinkConfig>;
