import { devNull } from 'node:os';
import t from 'tap';
import { sendJson, startStub } from '../cli/support.js';
import { CASES } from '../framing/support.js';
import { event } from '../support/api.js';
import { startMesh } from '../support/mesh.js';
import { eventually } from '../support/wait.js';

// Made up, and complete, so that AWS's client looks nowhere else.
delete process.env.AWS_PROFILE;
Object.assign(process.env, {
  AWS_ACCESS_KEY_ID: 'made-up',
  AWS_SECRET_ACCESS_KEY: 'made-up',
  AWS_CONFIG_FILE: devNull,
  AWS_SHARED_CREDENTIALS_FILE: devNull,
  AWS_EC2_METADATA_DISABLED: 'true',
  AWS_DEFAULTS_MODE: 'standard',
});

const sample = CASES.find(
  ({ mode, format, expect, registry }) =>
    mode === 'glue' && format === 'AVRO' && expect.value && !registry,
);
const signatures = [];
let isUp = false;
const { url } = await startStub(t, (request, body, response) => {
  signatures.push(request.headers.authorization);
  if (!isUp) return sendJson(response, 400, { __type: 'AccessDeniedException' });
  const found = sample.schemas.find(({ uuid }) => uuid === JSON.parse(body).SchemaVersionId);
  if (!found) return sendJson(response, 400, { __type: 'EntityNotFoundException' });
  const { schema, format } = found;
  sendJson(response, 200, { SchemaDefinition: schema, DataFormat: format, Status: 'AVAILABLE' });
});
const registries = [
  { name: 'aws', type: 'glue', region: 'eu-west-1', url },
  { name: 'prod', url },
];
const { api } = await startMesh(t, { runtime: { framing: { registries } } });
const frame = (mode, registry) =>
  api.admin('PUT', '/topics/t', { partitions: 1, framing: { mode, format: 'AVRO', registry } });

t.test('a registry of the other kind is refused, since it knows no such schema', async (t) => {
  await t.rejects(frame('glue', 'prod'), { status: 400, message: /one of mesh, aws/ });
  await t.rejects(frame('confluent', 'aws'), { status: 400, message: /one of mesh, prod/ });
});

t.test('records wait for Glue, and one that it does not know is a dead letter', async (t) => {
  await frame('glue', 'aws');
  await api.subscribe('c', 't', { maxAttempts: 1 });
  await api.subscribe('dead', 't_DLQ');
  const unknown = Buffer.from(sample.payloadBase64, 'base64').fill(7, 2, 18).toString('base64');
  await api.publish('t', [
    event(1, { data_base64: unknown }),
    event(2, { data_base64: sample.payloadBase64 }),
  ]);
  const receiving = api.receive('c', 1);
  await eventually(() => signatures.length > 0);
  isUp = true;
  const [{ attempt, event: decoded }] = await receiving;
  t.strictSame(
    [attempt, decoded.data, decoded.dataschema],
    [1, sample.expect.value, `urn:actormesh:schema:aws:uuid:${sample.expect.uuid}`],
  );
  t.match(await api.receive('dead', 1), [{ event: { dlqreason: /^SCHEMA_NOT_FOUND/ } }]);
  t.match(signatures[0], /Credential=made-up\/\d+\/eu-west-1\/glue/);
});
