import { JsonError, JsonTooLongError } from '../../lib/json/json-error.js';
import { MeshError } from '../errors.js';
import type { EventLimits } from './mesh-event.js';

export function invalidEvent(cause: string): MeshError {
  return new MeshError('INVALID_EVENT', `invalid CloudEvent: ${cause}`);
}

export function eventTooLarge({ eventBytes }: EventLimits): MeshError {
  return new MeshError('EVENT_TOO_LARGE', `payload too large (max ${eventBytes} bytes)`);
}

/** Gives a fault in an event's JSON its code; any other error stays as it is. */
export function asRefusal(error: unknown, limits: EventLimits): unknown {
  if (error instanceof JsonTooLongError) return eventTooLarge(limits);
  return error instanceof JsonError ? invalidEvent(error.message) : error;
}

export function atIndex(error: unknown, index: number): unknown {
  if (!(error instanceof MeshError)) return error;
  return new MeshError(error.code, `${error.message} (event at index ${index})`, { index });
}

/** Maps one item for each event of a batch, and has an error say which event it is about. */
export function mapPerEvent<From, To>(
  items: readonly From[],
  read: (item: From, index: number) => To,
): To[] {
  return items.map((item, index) => {
    try {
      return read(item, index);
    } catch (error) {
      throw atIndex(error, index);
    }
  });
}
