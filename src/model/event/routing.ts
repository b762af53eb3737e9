import { crc32 } from 'node:zlib';
import { DIGEST_CHARACTERS, digestOf } from './digest.js';
import type { Envelope } from './envelope.js';
import { timestampMs } from './timestamp.js';

/** Cursors store the key of each unsettled event. A longer one becomes a prefix and a digest. */
const KEY_LENGTH_MAX = 128;
const HALF_A_PAIR_AT_END = /[\ud800-\udbff]$/;
const INTEGER = /^-?\d+$/;

export function keyOf(envelope: Envelope): string | null {
  const key = textOf(envelope, 'partitionkey');
  if (key === '') return null;
  if (key.length <= KEY_LENGTH_MAX) return key;
  const prefix = key.slice(0, KEY_LENGTH_MAX - DIGEST_CHARACTERS - 1);
  return `${prefix.replace(HALF_A_PAIR_AT_END, '')}#${digestOf(key)}`;
}

export function hashOf(envelope: Envelope): number {
  const key = textOf(envelope, 'partitionkey');
  return crc32(key === '' ? `${textOf(envelope, 'source')}\n${textOf(envelope, 'id')}` : key);
}

export function expiryOf(envelope: Envelope): number | null {
  const timeToLive = textOf(envelope, 'emttl');
  const time = textOf(envelope, 'time');
  if (time === '' || timeToLive === '' || !INTEGER.test(timeToLive)) return null;
  const expiresAtMs = timestampMs(time) + Number(timeToLive);
  return Number.isSafeInteger(expiresAtMs) ? expiresAtMs : null;
}

/** Empty if the attribute is absent. */
function textOf(envelope: Envelope, name: string): string {
  return String(envelope.attribute(name) ?? '');
}
