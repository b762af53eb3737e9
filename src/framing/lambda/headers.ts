import { FramingError } from '../errors.js';
import type { KafkaHeader } from '../frames/index.js';
import { checkLimit, type FramingLimits } from '../limits.js';

const utf8 = new TextDecoder();

const isByte = (value: unknown) =>
  Number.isInteger(value) && (value as number) >= -128 && (value as number) <= 255;

/** Lambda gives a list of objects, each from a name to bytes, which Java writes with a sign. */
function groupsOf(headers: unknown, limits: FramingLimits): KafkaHeader[][] {
  const bad = () =>
    new FramingError(
      'BAD_EVENT',
      'headers must be a list of objects whose values are lists of bytes',
    );
  if (!Array.isArray(headers)) throw bad();
  let count = 0;
  return headers.map((group: unknown) => {
    if (typeof group !== 'object' || group === null) throw bad();
    const entries = Object.entries(group);
    checkLimit(limits, 'maxHeaders', (count += Math.max(1, entries.length)));
    return entries.map(([key, bytes]: [string, unknown]) => {
      if (bytes !== null && !(Array.isArray(bytes) && bytes.every(isByte))) throw bad();
      return { key, value: bytes && Uint8Array.from(bytes as number[]) };
    });
  });
}

export function rawHeadersOf(headers: unknown, limits: FramingLimits): KafkaHeader[] {
  return groupsOf(headers ?? [], limits).flat();
}

export function textHeadersOf(
  headers: unknown,
  limits: FramingLimits,
): Record<string, string | null>[] | null | undefined {
  if (headers === null || headers === undefined) return headers;
  return groupsOf(headers, limits).map((group) =>
    Object.fromEntries(group.map(({ key, value }) => [key, value && utf8.decode(value)])),
  );
}
