import { crc32 } from 'node:zlib';
import { DIGEST_CHARACTERS, digestOf } from './digest.js';
import type { Content } from './rules.js';
import { timestampMs } from './timestamp.js';

/** Cursors store the key of each unsettled event. A longer one becomes a prefix and a digest. */
const KEY_LENGTH_MAX = 128;
const HALF_A_PAIR_AT_END = /[\ud800-\udbff]$/;
const INTEGER = /^-?\d+$/;

export function keyOf(content: Content): string | null {
  const key = textOf(content, 'partitionkey');
  if (key === '') return null;
  if (key.length <= KEY_LENGTH_MAX) return key;
  const prefix = key.slice(0, KEY_LENGTH_MAX - DIGEST_CHARACTERS - 1);
  return `${prefix.replace(HALF_A_PAIR_AT_END, '')}#${digestOf(key)}`;
}

export function hashOf(content: Content): number {
  const key = textOf(content, 'partitionkey');
  return crc32(key === '' ? `${textOf(content, 'source')}\n${textOf(content, 'id')}` : key);
}

export function expiryOf(content: Content): number | null {
  const timeToLive = textOf(content, 'emttl');
  const time = textOf(content, 'time');
  if (time === '' || !INTEGER.test(timeToLive)) return null;
  const expiresAtMs = timestampMs(time) + Number(timeToLive);
  return Number.isSafeInteger(expiresAtMs) ? expiresAtMs : null;
}

/** Empty if the attribute is absent. */
function textOf({ attributes }: Content, name: string): string {
  return String(attributes.get(name) ?? '');
}
