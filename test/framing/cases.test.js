import assert from 'node:assert/strict';
import t from 'tap';
import { z } from 'zod';
import { catalog, kafkaEventReader } from 'actormesh/framing';
import { asOutcome, bytesOf, CASES, decoderFor, headersOf } from './support.js';

async function outcomeOf(read) {
  try {
    const value = await read();
    return value === undefined ? { absent: true } : { value };
  } catch (error) {
    return asOutcome(error);
  }
}

async function runFrame(given, resolver) {
  const decoder = decoderFor(given, resolver);
  const run = () =>
    decoder
      .decode(bytesOf(given.payloadBase64), { headers: headersOf(given) })
      .then((decoded) => decoded ?? { value: null }, asOutcome);
  const first = await run();
  assert.deepEqual(await run(), first, 'a second read gives the same');
  return first;
}

async function runLambda({ config = {}, event, expect }, resolver) {
  const complete = ({ requiredKeys, ...field } = {}) => {
    const parserSchema =
      requiredKeys && z.custom((value) => requiredKeys.every((key) => key in value));
    return { ...field, resolver, parserSchema };
  };
  const open = kafkaEventReader({ key: complete(config.key), value: complete(config.value) });
  const opened = await outcomeOf(() => open(event));
  if (opened.error) return opened;
  const records = opened.value.records.map(async (record, index) => {
    const { topic, partition, offset } = record;
    const headers = expect.records[index]?.headers && {
      headers: await outcomeOf(() => record.headers),
    };
    return {
      topic,
      partition,
      offset,
      key: await outcomeOf(record.key),
      value: await outcomeOf(record.value),
      ...headers,
    };
  });
  return { records: await Promise.all(records) };
}

t.equal(CASES.length, 172);
for (const given of CASES) {
  const known = catalog(given.schemas ?? []);
  let calls = 0;
  const resolver = async (ref) => {
    calls += 1;
    if (given.resolver === 'throws') throw new Error('the registry is down');
    return known(ref);
  };
  const outcome = await (given.mode === 'lambda' ? runLambda : runFrame)(given, resolver);
  const counted = 'resolverCalls' in given.expect && { resolverCalls: calls };
  t.doesNotThrow(() => assert.deepEqual({ ...outcome, ...counted }, given.expect), given.name);
}
