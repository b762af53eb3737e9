// Filters are stored, so neither the hash nor these numbers may change.

/** About 1 in 1,700 absent keys passes. */
const BYTES_PER_KEY = 2;
const PROBES = 8;

/** FNV-1a over the UTF-16 code units. */
export function hashOf(key: string): number {
  let hash = 0x811c9dc5;
  for (let at = 0; at < key.length; at++) hash = Math.imul(hash ^ key.charCodeAt(at), 0x01000193);
  return hash;
}

export function filterOf(keys: readonly string[]): Uint8Array {
  const filter = new Uint8Array(BYTES_PER_KEY * keys.length);
  for (const key of keys) {
    const hash = hashOf(key);
    for (let probe = 0; probe < PROBES; probe++) {
      const bit = bitOf(filter, hash, probe);
      filter[bit >>> 3] = (filter[bit >>> 3] ?? 0) | (1 << (bit & 7));
    }
  }
  return filter;
}

export function mayHold(filter: Uint8Array, hash: number): boolean {
  for (let probe = 0; probe < PROBES; probe++) {
    const bit = bitOf(filter, hash, probe);
    if (((filter[bit >>> 3] ?? 0) & (1 << (bit & 7))) === 0) return false;
  }
  return true;
}

function bitOf(filter: Uint8Array, hash: number, probe: number): number {
  let mixed = (hash + Math.imul(probe, 0x9e3779b9)) | 0;
  mixed = Math.imul(mixed ^ (mixed >>> 16), 0x85ebca6b);
  mixed = Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35);
  return ((mixed ^ (mixed >>> 16)) >>> 1) % (8 * filter.length);
}
