import { hash, timingSafeEqual } from 'node:crypto';

/** Digests are of one length, as the comparison demands. */
const digestOf = (text: string) => hash('sha256', text, 'buffer');

/** Compares in constant time. */
export function isSameSecret(given: string, right: string): boolean {
  return timingSafeEqual(digestOf(given), digestOf(right));
}
