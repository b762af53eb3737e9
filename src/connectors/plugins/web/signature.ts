import { hash, timingSafeEqual } from 'node:crypto';
import { MeshError } from '../../../model/errors.js';
import { headerOf, type Post } from './listener.js';

/** How far a signed time may be from ours. It limits how long a copied request can be replayed. */
const SKEW_SECONDS_MAX = 300;

/** A header without which no signature can be checked. */
export function requiredHeader(post: Post, name: string, setting: string): string {
  const value = headerOf(post, name);
  if (value !== undefined) return value;
  throw new MeshError(
    'UNAUTHORIZED',
    `config.${setting} is set, but the header ${name} is missing`,
  );
}

/** Throws unless one of those given is right. The time that it takes tells nothing of that one. */
export function checkSignature(given: readonly string[], right: string, setting: string): void {
  // Digests are of one length, as the comparison demands.
  const digestOf = (text: string) => hash('sha256', text, 'buffer');
  const wanted = digestOf(right);
  if (given.some((each) => timingSafeEqual(digestOf(each), wanted))) return;
  throw new MeshError('UNAUTHORIZED', `the signature was not made with config.${setting}`);
}

export function checkSignedTime(seconds: string, nowMs: number): void {
  if (Math.abs(nowMs / 1000 - Number(seconds)) <= SKEW_SECONDS_MAX) return;
  throw new MeshError(
    'UNAUTHORIZED',
    `the signed time is not within ${SKEW_SECONDS_MAX} seconds of now; check both clocks`,
  );
}
