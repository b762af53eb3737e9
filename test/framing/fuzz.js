// Mutates the frames, headers and events of every case. Run by fuzz.test.js, under a cap on the heap.
// Usage: node fuzz.js SEED MUTATIONS_OF_A_FRAME MUTATIONS_OF_AN_EVENT
import assert from 'node:assert/strict';
import fc from 'fast-check';
import { FramingError, kafkaEventReader } from 'actormesh/framing';
import { FRAMING_ERROR_CODES } from '../../dist/src/framing/errors.js';
import { byteEdits, eventEdits, withByteEdits, withEventEdits } from './mutations.js';
import { bytesOf, CASES, decoderFor, headersOf } from './support.js';

const [seed, frameRuns, eventRuns] = process.argv.slice(2).map(Number);
const outcomes = { frames: {}, events: {} };

/** Gives `{value}`, or undefined after a listed code. Any other failure ends the run. */
async function counted(counts, about, read) {
  const count = (outcome) => void (counts[outcome] = (counts[outcome] ?? 0) + 1);
  try {
    const value = await read();
    count('value');
    return { value };
  } catch (cause) {
    if (cause instanceof FramingError && FRAMING_ERROR_CODES.includes(cause.code))
      return count(cause.code);
    throw new Error(about, { cause });
  }
}

/** JSON's -0 and overflow are the only values that its text does not bring back. */
function checkPlain(value, { type, format }, about) {
  if (value !== undefined && format !== 'JSON' && type !== 'json')
    assert.deepEqual(JSON.parse(JSON.stringify(value)), value, about);
}

async function fuzzFrame(given, sampling) {
  const decoder = decoderFor(given);
  for (const [edits, isOfHeaders] of fc.sample(fc.tuple(byteEdits, fc.boolean()), sampling)) {
    const mutate = (bytes) => bytes && withByteEdits(bytes, edits);
    let [bytes, headers] = [bytesOf(given.payloadBase64), headersOf(given)];
    if (isOfHeaders && headers.length > 0)
      headers = headers.map(({ key, value }) => ({ key, value: mutate(value) }));
    else bytes = mutate(bytes);
    const about = `${given.name}, as ${bytes.toString('hex').slice(0, 400)}`;
    const read = await counted(outcomes.frames, about, () => decoder.decode(bytes, { headers }));
    checkPlain(read?.value.value, given, about);
  }
}

async function fuzzEvent({ name, config = {}, event, schemas = [] }, sampling) {
  const fields = { key: { ...config.key, schemas }, value: { ...config.value, schemas } };
  const open = kafkaEventReader(fields);
  for (const [run, edits] of fc.sample(eventEdits, sampling).entries()) {
    const about = `${name}, mutation ${run}`;
    const mutated = withEventEdits(event, edits);
    const opened = await counted(outcomes.events, about, () => open(mutated).records);
    for (const record of opened?.value ?? []) {
      await counted(outcomes.events, about, () => record.headers);
      for (const [field, fieldConfig] of Object.entries(fields))
        checkPlain(
          (await counted(outcomes.events, about, record[field]))?.value,
          fieldConfig,
          about,
        );
    }
  }
}

for (const [index, given] of CASES.entries()) {
  const sampling = { seed: seed + index, numRuns: given.event ? eventRuns : frameRuns };
  if (given.event) await fuzzEvent(given, sampling);
  else if (given.payloadBase64) await fuzzFrame(given, sampling);
}
console.log(JSON.stringify(outcomes));
