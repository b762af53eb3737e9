import type { EventLimits } from '../../../model/event/index.js';
import type { AddressedEvent } from '../../../model/eventmesh/message.js';
import type { AdapterFailure, Fault } from '../common/dependencies.js';
import type { SubscriptionItem } from '../common/items.js';
import type { EncodedBatch } from './batches.js';

/** A call's outcome, which goes in the response message. gRPC's own status stays OK. */
export interface ResponseStatus {
  readonly code: number;
  readonly message: string;
}

export const SUCCESS: ResponseStatus = { code: 0, message: 'success' };
export const RESUBSCRIBE: ResponseStatus = {
  code: 30,
  message: 'no stream has this topic; subscribe again',
};

/** The code of each failure that has none in `BY_FAULT`. */
export const FAILED = {
  batch: 10,
  publish: 14,
  subscribe: 17,
  unsubscribe: 18,
  heartbeat: 19,
  request: 22,
};

const BY_FAULT: Partial<Record<Fault, number>> = {
  overload: 1,
  noReply: 4,
  invalid: 7,
  tooLarge: 7,
  denied: 20,
};

export function statusOf({ fault, reason }: AdapterFailure, otherwise: number): ResponseStatus {
  return { code: BY_FAULT[fault] ?? otherwise, message: reason };
}

/** What a request says of its sender. */
export interface ClientInfo {
  readonly credential: string | undefined;
  readonly group: string;
  /** The client's `ip` and `pid`. */
  readonly process: string;
  readonly ttlUnitMs: number;
}

/**
 * How one of the two Protobuf schemas encodes the services' requests and responses. A request comes
 * as Protobuf has decoded it, where any field may be missing.
 */
export interface ProtoSchema {
  readonly file: string;
  readonly packageName: string;
  senderOf(request: object): ClientInfo;
  eventIn(message: object, limits: EventLimits): AddressedEvent;
  /** The number of the field in which a batch has its items. */
  readonly itemField: number;
  eventsIn(batch: EncodedBatch, limits: EventLimits): Iterable<AddressedEvent>;
  /** `url` is empty for a stream. */
  subscriptionIn(subscription: object): { url: string; items: SubscriptionItem[] };
  /** A message on a stream is either a reply or a subscription. */
  isReply(subscription: object): boolean;
  replyIn(subscription: object, limits: EventLimits): AddressedEvent;
  /** The topics that a heartbeat expects a stream to have. */
  streamedIn(heartbeat: object): string[];
  response(status: ResponseStatus): object;
  /** A status in the place of a reply, and one on a stream. No client may take either for an event. */
  noReply(status: ResponseStatus): object;
  notice(status: ResponseStatus): object;
  /** An event, for the client that made the request. */
  messageOf(json: Uint8Array, topic: string, request: object): object;
}
