import { z } from '../../../index.js';

export const brokerSourceConfig = z.strictObject({
  /** Where the very first run starts. A partition that is added later is read from its beginning. */
  from: z.enum(['earliest', 'latest']).default('earliest'),
  /** `bytes` is for a framing whose values could pass for text or JSON. */
  values: z.enum(['auto', 'bytes']).default('auto'),
});

export type BrokerSourceConfig = z.output<typeof brokerSourceConfig>;
