import type { ErrorBody } from '../model/errors.js';

/** A call with the id 0 wants no answer. */
export type PeerMessage =
  | readonly [kind: 'call', id: number, method: string, args: readonly unknown[]]
  | readonly [kind: 'result', id: number, value: unknown]
  | readonly [kind: 'error', id: number, error: ErrorBody];

/** Carries messages to one other party and back, in order. What arrives is a copy. */
export interface PeerLink {
  send(message: PeerMessage): void;
  /** Call it once. */
  listen(receive: (message: PeerMessage) => void): void;
}
