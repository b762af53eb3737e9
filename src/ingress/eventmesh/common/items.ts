import { z } from 'zod';

/** Topics in one request, and on one connection. Each takes a stream and its window of events. */
export const TOPICS_MAX = 1000;

/** Go sends an empty string for a field that was left out. */
const orDefault = <Schema extends z.ZodType>(schema: Schema, fallback: z.input<Schema>) =>
  z.preprocess((value) => (value === '' ? fallback : (value ?? fallback)), schema);

export const topicNames = z.array(z.string()).max(TOPICS_MAX);

export const itemsSchema = z
  .array(
    z.object({
      topic: z.string(),
      mode: orDefault(z.enum(['CLUSTERING', 'BROADCASTING']), 'CLUSTERING'),
      type: orDefault(z.enum(['ASYNC', 'SYNC']), 'ASYNC'),
    }),
  )
  .max(TOPICS_MAX);

/** One topic of a subscription, as all three protocols name it. */
export type SubscriptionItem = z.output<typeof itemsSchema>[number];
