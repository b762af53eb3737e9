import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { DEFAULT_FRAMING_LIMITS } from '../../dist/src/framing/limits.js';
import { ProtobufSchema } from '../../dist/src/framing/protobuf/index.js';
import { asOutcome } from './support.js';

export const protoText = (name) => readFileSync(new URL(`protos/${name}`, import.meta.url), 'utf8');

export const digestOf = (text) => createHash('sha256').update(text).digest('hex').slice(0, 16);

/** As protoc made it, in Base64; undefined if protoc refused the text. */
export const descriptorOf = (text) => JSON.parse(protoText('descriptors.json'))[digestOf(text)];

export function schemaOf(text, imports = {}) {
  const dependencies = Object.entries(imports).map(([name, text]) => ({ name, text }));
  return new ProtobufSchema({ text, dependencies });
}

/** One of the files in protos/, with `formOf` applied to it and to its import. */
export function schemaIn(name, formOf = (text) => text) {
  const imports =
    name === 'modern.proto' ? { 'legacy.proto': formOf(protoText('legacy.proto')) } : {};
  return schemaOf(formOf(protoText(name)), imports);
}

/** `{value}`, or `{error}` with the code. */
export function readWith({ read }, bytes, limits) {
  try {
    const payload =
      typeof bytes === 'string' ? Buffer.from(bytes.replaceAll(' ', ''), 'hex') : bytes;
    return { value: read(payload, { ...DEFAULT_FRAMING_LIMITS, ...limits }) };
  } catch (error) {
    return asOutcome(error);
  }
}
