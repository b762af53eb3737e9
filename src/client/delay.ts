import { MeshError } from '../model/errors.js';

/** With either option, the event enters its topic later. */
export interface PublishOptions {
  /** A Date, or a time in RFC 3339. */
  readonly deliverAt?: Date | string;
  /** Counted from when the mesh takes the event. */
  readonly delayMs?: number;
}

export type DelayOptions = PublishOptions &
  ({ readonly deliverAt: Date | string } | { readonly delayMs: number });

/** A time in RFC 3339, or a number of milliseconds from now. */
export type Delay = string | number;

/** It checks only what JSON could not carry. The mesh checks the rest. */
export function delayOf({ deliverAt, delayMs, ...others }: PublishOptions): Delay | undefined {
  for (const name in others)
    throw new MeshError('INVALID_REQUEST', `unknown option ${name}; give deliverAt or delayMs`);
  if (deliverAt !== undefined && delayMs !== undefined)
    throw new MeshError('INVALID_REQUEST', 'give either deliverAt or delayMs, not both');
  if (deliverAt !== undefined) return timeOf(deliverAt, 'deliverAt');
  if (delayMs === undefined) return undefined;
  if (Number.isFinite(delayMs) && delayMs >= 0) return Math.ceil(delayMs);
  throw new MeshError('INVALID_REQUEST', 'delayMs must be a number, at least 0');
}

export function timeOf(time: Date | string, name: string): string {
  // An invalid Date gives null, and anything else has no such method.
  const text: unknown =
    typeof time === 'string' ? time : (time as Partial<Date> | null)?.toJSON?.();
  if (typeof text === 'string') return text;
  throw new MeshError('INVALID_REQUEST', `${name} must be a valid Date, or a time in RFC 3339`);
}

/** The fields of a command's head, for events with these delays. */
export function delayFields(delays: readonly (Delay | undefined)[]) {
  const [first] = delays;
  if (delays.some((delay) => delay !== first)) return { delays };
  return typeof first === 'number' ? { delayMs: first } : { deliverAt: first };
}
