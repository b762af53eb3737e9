import { MeshError } from '../../../../model/errors.js';
import { isSameSecret } from '../../../../security/same-secret.js';
import { headerOf, type IncomingPost } from './listener.js';

/** How far a signed time may be from ours. It limits how long a copied request can be replayed. */
const SKEW_SECONDS_MAX = 300;

/** A header without which no signature can be checked. */
export function requiredHeader(post: IncomingPost, name: string, setting: string): string {
  const value = headerOf(post, name);
  if (value !== undefined) return value;
  throw new MeshError(
    'UNAUTHORIZED',
    `config.${setting} is set, but the header ${name} is missing`,
  );
}

/** Throws unless one of the given signatures is the expected one. */
export function checkSignature(given: readonly string[], expected: string, setting: string): void {
  if (given.some((each) => isSameSecret(each, expected))) return;
  throw new MeshError('UNAUTHORIZED', `the signature was not made with config.${setting}`);
}

export function checkSignedTime(seconds: string, nowMs: number): void {
  if (Math.abs(nowMs / 1000 - Number(seconds)) <= SKEW_SECONDS_MAX) return;
  throw new MeshError(
    'UNAUTHORIZED',
    `the signed time is not within ${SKEW_SECONDS_MAX} seconds of now; check both clocks`,
  );
}
