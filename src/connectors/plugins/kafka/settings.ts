import { field, z } from '../../index.js';
import { brokerSourceConfig } from '../common/broker/settings.js';

const ADDRESS = /^(?:[\w.-]+|\[[\da-f:]+\])(?::\d{1,5})?$/i;

export const sinkConfig = z.strictObject({
  brokers: field.list.refine(
    (list) => list.every((each) => ADDRESS.test(each)),
    'must be host:port',
  ),
  topic: field.text,
  /** `caFile` and `certFile` imply it. */
  tls: field.flag.default(false),
  caFile: field.text.optional(),
  certFile: field.text.optional(),
  keyFile: field.text.optional(),
  mechanism: z.enum(['PLAIN', 'SCRAM-SHA-256', 'SCRAM-SHA-512']).default('PLAIN'),
  username: field.text.optional(),
  password: field.text.optional(),
  /** For OAUTHBEARER, in the place of the three above. */
  token: field.text.optional(),
});

export const sourceConfig = sinkConfig.extend(brokerSourceConfig.shape);

export type SourceConfig = z.output<typeof sourceConfig>;
export type SinkConfig = z.output<typeof sinkConfig>;
