import type { LimitName, SubscriptionOptions } from '../../../model/subscription.js';
import { type Address, addressOf } from '../../runtime/address.js';
import type { PartitionProtocol } from '../protocol.js';

export type DeliveryLimits = Pick<SubscriptionOptions, LimitName>;

/** A partition's report of the slots that it holds, and its request for more deliveries. */
export interface PermitRequest {
  readonly partition: Address<PartitionProtocol>;
  /** Together they order a partition's requests, so that one that was held up does no harm. */
  readonly epoch: number;
  readonly serial: number;
  /** As the partition knows them. */
  readonly limits: DeliveryLimits;
  /** All its open deliveries and unused permits, counted by their value for the concurrency limit. */
  readonly held: readonly (readonly [value: string, count: number])[];
  /** The rate limit's value of each permit that ran out unused. */
  readonly unused: readonly string[];
  /** The values of the events that are next, in their order. */
  readonly wanted: readonly (readonly [rateLimit: string, concurrencyLimit: string])[];
  /** How many of those it can use. */
  readonly max: number;
}

export interface Refusal {
  readonly limit: LimitName;
  readonly value: string;
  /** When to ask again, unless the limiter says so sooner. */
  readonly retryInMs: number;
}

export interface Permits {
  /** Indexes into `wanted`. */
  readonly granted: readonly number[];
  readonly refusals: readonly Refusal[];
}

export interface LimiterProtocol {
  /** It never waits. */
  acquire(request: PermitRequest): Permits;
}

export function limiterAddress(tenant: string, subscription: string): Address<LimiterProtocol> {
  return addressOf('limiter', tenant, subscription);
}

/** Equal for limits that mean the same. */
export function keyOf({ rateLimit: rate, concurrencyLimit: slots }: DeliveryLimits): string {
  return [rate?.perSecond, rate?.burst, rate?.by, slots?.max, slots?.by].join();
}
