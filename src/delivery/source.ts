import type { Address } from '../actors/runtime/address.js';
import { partitionAddress, type PartitionProtocol } from '../actors/topics/protocol.js';
import type { Subscription } from '../model/subscription.js';
import type { Topic } from '../model/topic.js';
import { ReadSize } from './budget/read-size.js';

/** Sources that may be delivering at once. More would only divide a window into small pulls. */
export const DELIVERING_SOURCES_MAX = 16;

/** One cursor that a consumer pulls from, and what the consumer last heard of it. */
export interface Source {
  readonly name: string;
  readonly address: Address<PartitionProtocol>;
  readonly topic: Topic;
  readonly partition: number;
  subscription: Subscription;
  open: number;
  ready: boolean;
  lastAttemptReady: boolean;
  /** False until the first answer, and after a failure. */
  isKnown: boolean;
  isBackingOff: boolean;
  /** The pull whose answer is awaited. A `window` of 0 only watches, and can be replaced. */
  pending: { readonly window: number; isRecalled: boolean } | undefined;
  /** The serial of the last pull whose answer arrived. */
  received: number;
  failures: number;
  readonly readSize: ReadSize;
}

/** What is assumed of a cursor before its first answer, and after a failure. */
export const UNKNOWN_STATUS = { ready: false, lastAttemptReady: false, isKnown: false };

export function newSource(
  given: Pick<Source, 'name' | 'topic' | 'partition' | 'subscription' | 'open' | 'received'>,
): Source {
  const address = partitionAddress(given.topic, given.partition);
  return {
    ...given,
    ...UNKNOWN_STATUS,
    address,
    isBackingOff: false,
    pending: undefined,
    failures: 0,
    readSize: new ReadSize(),
  };
}
