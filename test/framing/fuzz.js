// Mutates the frames and headers of every case. Run by fuzz.test.js, under a cap on the heap.
// Usage: node fuzz.js SEED MUTATIONS_OF_EACH
import assert from 'node:assert/strict';
import fc from 'fast-check';
import { FRAMING_ERROR_CODES, FramingError } from 'actormesh/framing';
import { bytesOf, CASES, decoderFor, headersOf } from './support.js';

const [seed, numRuns] = process.argv.slice(2).map(Number);

/** Counts and lengths at their extremes, as varints. */
const HUGE = ['feffffff0f', 'ffffffff0f', 'feffffffffffffffff01', 'ffffffffffffffffff01', '80897a'];
const insertion = fc.oneof(
  fc.uint8Array({ maxLength: 3 }),
  fc.constantFrom(...HUGE.map((hex) => Buffer.from(hex, 'hex'))),
);
const edit = fc.record({
  at: fc.noBias(fc.nat()),
  cut: fc.constantFrom(0, 1, 1, 2, 1000),
  insertion,
});
const mutation = fc.tuple(fc.array(edit, { minLength: 1, maxLength: 3 }), fc.boolean());

function edited(bytes, { at, cut, insertion }) {
  const start = at % (bytes.length + 1);
  return Buffer.concat([bytes.subarray(0, start), insertion, bytes.subarray(start + cut)]);
}

const outcomes = {};
for (const [index, given] of CASES.entries()) {
  if (!given.payloadBase64) continue;
  const decoder = decoderFor(given);
  for (const [edits, isOfHeaders] of fc.sample(mutation, { seed: seed + index, numRuns })) {
    const mutate = (bytes) => bytes && edits.reduce(edited, bytes);
    let [bytes, headers] = [bytesOf(given.payloadBase64), headersOf(given)];
    if (isOfHeaders && headers.length > 0)
      headers = headers.map(({ key, value }) => ({ key, value: mutate(value) }));
    else bytes = mutate(bytes);
    const about = `${given.name}, as ${bytes.toString('hex').slice(0, 400)}`;
    const outcome = await decoder.decode(bytes, { headers }).then(
      ({ value }) => {
        // JSON's -0 and overflow are the only values that its text does not bring back.
        if (given.format !== 'JSON')
          assert.deepEqual(JSON.parse(JSON.stringify(value)), value, about);
        return 'value';
      },
      (cause) => {
        if (cause instanceof FramingError && FRAMING_ERROR_CODES.includes(cause.code))
          return cause.code;
        throw new Error(about, { cause });
      },
    );
    outcomes[outcome] = (outcomes[outcome] ?? 0) + 1;
  }
}
console.log(JSON.stringify(outcomes));
