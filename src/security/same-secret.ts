import { hash, timingSafeEqual } from 'node:crypto';

/** Digests are of one length, as the comparison demands. */
const digestOf = (text: string) => hash('sha256', text, 'buffer');

/** The time that it takes tells nothing of the right one. */
export function isSameSecret(given: string, right: string): boolean {
  return timingSafeEqual(digestOf(given), digestOf(right));
}
