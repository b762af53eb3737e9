import { readdirSync, readFileSync } from 'node:fs';
import { FrameDecoder } from 'actormesh/framing/frames';
import { catalog, FramingError } from 'actormesh/framing';

const FOLDER = new URL('./cases/', import.meta.url);

export const CASES = readdirSync(FOLDER)
  .filter((name) => name.endsWith('.jsonl'))
  .flatMap((name) => readFileSync(new URL(name, FOLDER), 'utf8').trim().split('\n'))
  .map((line) => JSON.parse(line));

export const caseNamed = (name) => structuredClone(CASES.find((each) => each.name === name));

export const bytesOf = (base64) => (base64 === null ? null : Buffer.from(base64, 'base64'));
export const headersOf = ({ headers = [] }) =>
  headers.map(({ key, valueBase64 }) => ({ key, value: bytesOf(valueBase64) }));

export function decoderFor(
  { mode, format, field, registry, limits, options, schemas = [] },
  resolver = catalog(schemas),
) {
  return new FrameDecoder({ mode, format, field, registry, limits, ...options, resolver });
}

/** A failure of the library as `{error: code}`. Anything else is thrown on. */
export function asOutcome(error) {
  if (error instanceof FramingError) return { error: error.code };
  throw error;
}
