import { field, z } from '../../index.js';
import { brokerSourceConfig } from '../common/broker/settings.js';

const ADDRESS = /^(?:[\w.-]+|\[[\da-f:]+\]):\d{1,5}$/i;

export const sinkConfig = z.strictObject({
  nameServers: field.list.refine(
    (list) => list.every((each) => ADDRESS.test(each)),
    'must be host:port',
  ),
  topic: field.text,
  /** Only a name to go by: no offsets are kept under it. */
  group: field.text.default('actormesh'),
  accessKey: field.text.optional(),
  secretKey: field.text.optional(),
});

export const sourceConfig = sinkConfig.extend(brokerSourceConfig.shape);

export type SourceConfig = z.output<typeof sourceConfig>;
export type SinkConfig = z.output<typeof sinkConfig>;
