import { hash } from 'node:crypto';
import { crc32 } from 'node:zlib';
import type { Envelope } from './envelope.js';
import { timestampMs } from './timestamp.js';

/** Cursors store the key of each unsettled event. A longer one becomes a prefix and a digest. */
const KEY_LENGTH_MAX = 128;
const DIGEST_CHARACTERS = 22;
const HALF_A_PAIR_AT_END = /[\ud800-\udbff]$/;
const INTEGER = /^-?\d+$/;

export function keyOf(envelope: Envelope): string | null {
  const { partitionkey } = envelope.layout.positions;
  const key = textAt(envelope, partitionkey);
  if (key === '') return null;
  if (key.length <= KEY_LENGTH_MAX) return envelope.copyOf(partitionkey, key);
  const prefix = key.slice(0, KEY_LENGTH_MAX - DIGEST_CHARACTERS - 1);
  const digest = hash('sha256', key, 'base64').slice(0, DIGEST_CHARACTERS);
  return `${prefix.replace(HALF_A_PAIR_AT_END, '')}#${digest}`;
}

export function hashOf(envelope: Envelope): number {
  const key = textAt(envelope, envelope.layout.positions.partitionkey);
  return crc32(key === '' ? sourceAndIdIn(envelope) : key);
}

export function sourceAndIdIn(envelope: Envelope): string {
  const { source, id } = envelope.layout.positions;
  return `${textAt(envelope, source)}\n${textAt(envelope, id)}`;
}

export function expiryOf(envelope: Envelope): number | null {
  const { positions } = envelope.layout;
  const timeToLive = textAt(envelope, positions.emttl);
  const time = textAt(envelope, positions.time);
  if (time === '' || timeToLive === '' || !INTEGER.test(timeToLive)) return null;
  const expiresAtMs = timestampMs(time) + Number(timeToLive);
  return Number.isSafeInteger(expiresAtMs) ? expiresAtMs : null;
}

/** Empty if the attribute is absent. */
function textAt(envelope: Envelope, position: number | undefined): string {
  return String(envelope.valueAt(position) ?? '');
}
