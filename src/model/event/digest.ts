import { hash } from 'node:crypto';
import type { Content } from './rules.js';

/** 132 bits: too many for two events in one retry window to collide. */
export const DIGEST_CHARACTERS = 22;

/** Spares all but unusually large events an allocation. */
const scratch = Buffer.allocUnsafeSlow(64 * 1024);

export function digestOf(input: string | Uint8Array): string {
  return hash('sha256', input, 'base64').slice(0, DIGEST_CHARACTERS);
}

/**
 * Hashes a `name=value` line per attribute, sorted by name, and then `:json` or `:base64` and the
 * data. No name holds `=` or `:` and no value a line feed, so two contents never spell the same.
 * Values go in as strings, as binary mode sends them. Digests are stored: this form must not change.
 */
export function digestOfEvent({ attributes, dataBase64 }: Content, data: Buffer | null): string {
  let lines = '';
  for (const name of [...attributes.keys()].sort()) {
    lines += `${name}=${String(attributes.get(name))}\n`;
  }
  if (data === null) return digestOf(dataBase64 === null ? lines : `${lines}:base64${dataBase64}`);

  lines += ':json';
  const lengthMax = 3 * lines.length + data.length;
  const input = lengthMax <= scratch.length ? scratch : Buffer.allocUnsafe(lengthMax);
  const dataStart = input.write(lines);
  input.set(data, dataStart);
  return digestOf(input.subarray(0, dataStart + data.length));
}
