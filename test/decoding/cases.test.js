// The library's cases once more, with every key and value decoded on a thread of the pool.
import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import t from 'tap';
import { catalog, kafkaEventReader } from 'actormesh/framing';
import { DecodingPool } from '../../dist/src/decoding/pool.js';
import { MeshError } from '../../dist/src/model/errors.js';
import { asOutcome, CASES } from '../framing/support.js';
import { event } from '../support/api.js';

/** Each case is a tenant. */
const tenants = new Map();
const pool = new DecodingPool(
  { threads: 2, queue: 8, heapMb: 128 },
  { scopeOf: (tenant) => tenant, find: async (tenant, ref) => tenants.get(tenant)(ref) },
  { warn: (fields) => t.fail('a thread was lost', fields) },
);
t.teardown(() => pool.close());

/** The mesh reads only values, so a key is given as one, with the two schema headers swapped. */
async function decode(tenant, framing, { base64, headers, field = 'value', kafkaschemaid }) {
  const swap = { __key_schema_id: '__value_schema_id', __value_schema_id: '__key_schema_id' };
  const named = headers.map(([name, value]) => [(field === 'key' && swap[name]) || name, value]);
  const given = event(1, {
    data_base64: base64,
    kafkaheaders: JSON.stringify(named),
    kafkaschemaid,
  });
  const events = [Buffer.from(JSON.stringify(given))];
  const { outcomes, obstacle } = await pool.decode({ tenant, framing, events });
  const outcome = obstacle ?? outcomes[0];
  if (outcome.code) return { error: outcome.code };
  const { data = null, dataschema } = JSON.parse(Buffer.from(outcome));
  return { value: data, ...(dataschema && { dataschema }) };
}

function runFrame({ name, mode, format, field, registry, limits, options, ...given }) {
  const headers = (given.headers ?? []).map(({ key, valueBase64 }) => [key, valueBase64]);
  const framing = { mode, format, registry, limits, ...options };
  return decode(name, framing, { base64: given.payloadBase64, headers, field });
}

function expectedOfFrame({ expect, registry = 'mesh' }) {
  const { value, error, resolverCalls, messageType } = expect;
  const kind = ['id', 'guid', 'uuid'].find((each) => each in expect);
  const type = messageType ? `#${messageType}` : '';
  return {
    ...(error ? { error } : { value }),
    ...(kind && { dataschema: `urn:actormesh:schema:${registry}:${kind}:${expect[kind]}${type}` }),
    ...(resolverCalls !== undefined && { resolverCalls }),
  };
}

async function runField(name, record, field, { type = 'text', requiredKeys = [], ...rest } = {}) {
  const base64 = field === 'key' ? record.originalKey : record.originalValue;
  if (base64 === undefined || (base64 === '' && field === 'key')) return { absent: true };
  const headers = (record.originalHeaders ?? [])
    .flatMap(Object.entries)
    .map(([key, bytes]) => [key, bytes && Buffer.from(bytes).toString('base64')]);
  const kafkaschemaid = record[`${field}SchemaMetadata`]?.schemaId;
  const { dataschema, ...outcome } = await decode(
    name,
    { mode: type, ...rest },
    { base64, headers, field, kafkaschemaid },
  );
  if (rest.schema && dataschema)
    assert(dataschema.includes(createHash('sha256').update(rest.schema).digest('hex')));
  const isRefused = outcome.value && !requiredKeys.every((key) => key in outcome.value);
  return isRefused ? { error: 'VALIDATION_FAILED' } : outcome;
}

async function runLambda({ name, config = {}, event: given, expect }) {
  const records = [];
  for (const record of kafkaEventReader()(given).records) {
    const { topic, partition, offset } = record;
    const key = await runField(name, record, 'key', config.key);
    const value = await runField(name, record, 'value', config.value);
    const headers = expect.records[records.length].headers && {
      headers: { value: record.headers },
    };
    if (headers && record.headers === undefined) headers.headers = { absent: true };
    records.push({ topic, partition, offset, key, value, ...headers });
  }
  return { records };
}

t.test('every case gives the same through the pool', async (t) => {
  t.equal(CASES.length, 172);
  for (const given of CASES) {
    const known = catalog(given.schemas ?? []);
    let calls = 0;
    tenants.set(given.name, (ref) => {
      calls += 1;
      if (given.resolver === 'throws') throw new MeshError('RESOLVER_FAILED', 'it is down');
      return known(ref);
    });
    const isLambda = given.mode === 'lambda';
    const outcome = await (isLambda ? runLambda(given).catch(asOutcome) : runFrame(given));
    const counted = 'resolverCalls' in given.expect && { resolverCalls: calls };
    const expected = isLambda ? given.expect : expectedOfFrame(given);
    t.doesNotThrow(() => assert.deepEqual({ ...outcome, ...counted }, expected), given.name);
  }
});
