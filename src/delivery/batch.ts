import type { Leased } from '../actors/topics/protocol.js';
import { unshared } from '../lib/bytes.js';
import { sum } from '../lib/collections.js';
import { formatCursorId, formatDeliveryId } from '../model/delivery-id.js';
import type { Trace } from '../model/trace.js';
import type { Source } from './source.js';

export interface Delivery {
  readonly deliveryId: string;
  readonly offset: number;
  readonly attempt: number;
  readonly deliveryCount: number;
  readonly json: Uint8Array;
  readonly trace: Trace | null;
}

/** The deliveries of one pull. */
export interface DeliveryBatch {
  readonly source: Pick<Source, 'address' | 'topic' | 'partition' | 'subscription'>;
  readonly generation: number;
  readonly deliveries: readonly Delivery[];
  /** See `Leased`. */
  readonly isSuspect?: boolean;
}

export interface SingleBatch extends DeliveryBatch {
  readonly deliveries: readonly [Delivery];
}

export function bytesOf({ deliveries }: DeliveryBatch): number {
  return sum(deliveries, ({ json }) => json.length);
}

/** A batch of one, for a delivery that is kept after the others. It shares no memory with them. */
export function singleOf(batch: DeliveryBatch, delivery: Delivery): SingleBatch {
  return { ...batch, deliveries: [{ ...delivery, json: unshared(delivery.json) }] };
}

export function toBatch(source: Source, generation: number, leased: Leased): DeliveryBatch {
  const cursorId = formatCursorId({
    subscription: source.subscription.incarnation,
    generation,
    topic: source.topic.incarnation,
    partition: source.partition,
  });
  const deliveries = leased.texts.map((json, index) => {
    const offset = leased.offsets[index] ?? 0;
    const attempt = leased.attempts[index] ?? 0;
    const deliveryCount = leased.deliveryCounts[index] ?? 0;
    const deliveryId = formatDeliveryId(cursorId, offset, deliveryCount);
    const trace = leased.traces[index] ?? null;
    return { deliveryId, offset, attempt, deliveryCount, json, trace };
  });
  return { source, generation, deliveries, isSuspect: leased.isSuspect };
}
