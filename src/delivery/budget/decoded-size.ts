import type { DecodeOutcome } from '../../model/framing.js';

/**
 * Events can grow without a bound that is known beforehand. This keeps the first outcomes that fit,
 * and says by what factor to divide the next read. If none fits, that is the first one's factor.
 */
export function fitDecoded(
  events: readonly Uint8Array[],
  outcomes: readonly DecodeOutcome[],
  maxBytes: number,
): { outcomes: readonly DecodeOutcome[]; growth: number } {
  let [count, bytes, decodedBytes] = [0, 0, 0];
  for (const outcome of outcomes) {
    bytes += events[count]?.length ?? 0;
    decodedBytes += outcome instanceof Uint8Array ? outcome.length : 0;
    if (decodedBytes > maxBytes) break;
    count += 1;
  }
  return { outcomes: outcomes.slice(0, count), growth: Math.max(1, decodedBytes / (bytes || 1)) };
}
