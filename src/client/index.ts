import { Client } from './client.js';
import type { ClientOptions } from './settings.js';

export { type ErrorCode, MeshError } from '../model/errors.js';
export { JsonNumber, toJson } from '../lib/json/numbers.js';
export type { Client, RequestOptions } from './client.js';
export type { BatchOptions, ConsumeOptions, Consumer } from './consume/consumer.js';
export {
  type BatchHandler,
  DeadLetter,
  type Delivery,
  GiveBack,
  type Handler,
  RetryLater,
} from './consume/handler.js';
export type { CloudEvent, NewEvent, Publishable } from './events.js';
export type { Receipt } from './publisher.js';
export type { ClientOptions, WebSocketConstructor } from './settings.js';

export function connect(options: ClientOptions): Client {
  return new Client(options);
}
