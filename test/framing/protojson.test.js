// For a longer run: node test/framing/protojson.test.js SEED PAYLOADS_OF_EACH_MESSAGE
import assert from 'node:assert/strict';
import fc from 'fast-check';
import protobuf from 'protobufjs';
import protojson from 'protobufjs/ext/protojson.js';
import t from 'tap';
import { payloadOf } from './payloads.js';
import { descriptorOf, readWith, schemaIn } from './protobuf-support.js';

const MESSAGES = {
  'modern.proto': ['shop.v1.Scalars', 'shop.v1.Shapes', 'shop.v1.Known'],
  'legacy.proto': ['old.Legacy'],
  'edition.proto': ['fresh.Fresh'],
};
const [seed = 1, numRuns = 1500] = process.argv.slice(2).map(Number);

function byLibrary(type, bytes) {
  try {
    return { value: protojson.toJson(type, type.decode(bytes)) };
  } catch {
    return { error: 'BAD_PAYLOAD' };
  }
}

for (const [file, names] of Object.entries(MESSAGES)) {
  const root = new protobuf.Root()
    .loadSync(`${import.meta.dirname}/protos/${file}`, { keepCase: true })
    .resolveAll();
  const forms = [schemaIn(file), schemaIn(file, descriptorOf)];
  for (const name of names) {
    const type = root.lookupType(name);
    let values = 0;
    const agrees = fc.property(payloadOf(type, 4), (bytes) => {
      const expected = byLibrary(type, bytes);
      if (expected.value) values += 1;
      for (const schema of forms) assert.deepEqual(readWith(schema.named(name), bytes), expected);
    });
    t.doesNotThrow(
      () => fc.assert(agrees, { seed, numRuns }),
      `${name}: its text and its descriptor give what protojson.toJson does`,
    );
    t.ok(values > numRuns / 3, `${values} of its payloads are valid`);
  }
}
