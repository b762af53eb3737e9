import { readdirSync, readFileSync } from 'node:fs';
import t from 'tap';
import { z } from 'zod';
import { event } from '../support/api.js';
import { startMesh } from '../support/mesh.js';
import { eventually } from '../support/wait.js';
import { AS_ADMIN } from './support.js';

const { api } = await startMesh(t);
const document = await api.ok('GET', '/openapi.json');
const docs = new URL('../../docs/', import.meta.url);
const manual = readdirSync(docs)
  .filter((name) => name.endsWith('.md'))
  .map((name) => readFileSync(new URL(name, docs), 'utf8'))
  .join('');

const operations = new Map(
  Object.entries(document.paths).flatMap(([path, item]) =>
    Object.entries(item).map(([method, operation]) => [
      `${method.toUpperCase()} ${path}`,
      operation,
    ]),
  ),
);

t.test('the document and the manual list the same routes', async (t) => {
  const inManual = Array.from(
    manual.matchAll(/^\| `((?:GET|PUT|POST|DELETE) \/[^`?]*)/gm),
    ([, route]) => route,
  );
  t.strictSame([...operations.keys()].sort(), [...new Set(inManual)].sort());
  t.equal(document.openapi, '3.1.0');
  for (const [route, { summary, responses }] of operations) {
    t.ok(
      summary &&
        (responses[200] ?? responses[201] ?? responses[202] ?? responses[204]) &&
        responses.default,
      route,
    );
  }
});

t.test('the manual has every error code that the document has', async (t) => {
  const { schema } = operations.get('GET /healthz').responses.default.content['application/json'];
  t.strictSame(
    schema.properties.code.enum.filter((code) => !manual.includes(`\`${code}\``)),
    [],
  );
});

t.test('parameters say whether they are required, and give their types and defaults', async (t) => {
  t.has(operations.get('GET /events/poll').parameters, [
    { name: 'clientId', in: 'query', required: true, schema: { type: 'string' } },
    { name: 'max', required: false, schema: { type: 'integer', minimum: 1, default: 100 } },
    { name: 'timeoutMs', required: false, schema: { type: 'integer', default: 1000 } },
  ]);
  const { content } = operations.get('POST /events/subscribe').requestBody;
  t.strictSame(content['application/json'].schema.required, ['clientId', 'topic']);
});

t.test('real requests and responses match their schemas', async (t) => {
  const params = { name: 't' };
  const problemsOf = (schema, value) =>
    z.fromJSONSchema(schema).safeParse(value).error?.issues ?? [];

  async function call(line, body, status = 200) {
    const [route, query = ''] = line.split('?');
    const [method, template] = route.split(' ');
    const path = template.replace(/\{(\w+)\}/, (_, name) => params[name]);
    const response = await api.request(method, `${path}?${query}`, body, AS_ADMIN);
    const { requestBody, responses } = operations.get(route);
    const { content } = responses[response.status] ?? responses.default;
    const { schema } = content[response.headers.get('content-type').split(';')[0]];
    const sent = body && status < 400 && requestBody.content['application/json'].schema;
    const problems = [
      ...problemsOf(schema, response.body),
      ...(sent ? problemsOf(sent, body) : []),
    ];
    t.strictSame([response.status, problems], [status, []], line);
    return response.body;
  }
  const poll = () => call('GET /events/poll?clientId=c&timeoutMs=60000');

  for (const path of [
    '/healthz',
    '/readyz',
    '/admin/health',
    '/session/recommend',
    '/admin/cluster',
    '/openapi.json',
  ]) {
    await call(`GET ${path}`);
  }
  await call('PUT /admin/topics/{name}', { partitions: 1, retentionBytes: null });
  const subscription = { clientId: 'c', topic: 't', from: 'earliest', filters: [{ sql: 'TRUE' }] };
  Object.assign(params, await call('POST /events/subscribe', subscription));

  const asked = call('POST /events/request?topic=t', event(0, { emcorrelationid: 'r' }));
  await call('POST /events/ack', { deliveryId: (await poll())[0].deliveryId });
  await call('POST /events/reply', { correlationId: 'r', event: event('reply') });
  await asked;

  await call('POST /events/publish?topic=t', event(1, { data: { n: 1 } }), 202);
  await call('POST /events/publish?topic=u&durability=local', event(1), 202);
  await call('POST /events/publish-batch?topic=u', [event(1)], 202);
  await call('POST /events/publish-batch?topic=u', [{}], 400);
  const deliveryIds = [(await poll())[0].deliveryId];
  await call('POST /events/extend', { deliveryIds, ackTimeoutMs: 60_000 });
  await call('POST /events/nack', { deliveryIds, deadLetter: true });
  await eventually(async () => (await api.admin('GET', '/dead-letters?topic=t')).entries[0]);
  await call('GET /admin/dead-letters?topic=t');
  await call('POST /admin/dead-letters/replay?topic=t', { entries: ['0-99'] });
  await call('POST /admin/dead-letters/discard?topic=t', { all: true });

  const subscriptionPath = '/admin/subscriptions/{subscriptionId}';
  await call(`PUT ${subscriptionPath}`, { onExhausted: 'block', maxAttempts: 1 });
  await api.publish('t', event(2, { partitionkey: 'k' }));
  await api.nack(await poll());
  t.equal((await call(`GET ${subscriptionPath}`)).blockedKeys.length, 1);
  await call(`POST ${subscriptionPath}/pause`);
  await call(`POST ${subscriptionPath}/resume`);
  await call(`POST ${subscriptionPath}/seek`, { to: '2024-01-01T00:00:00Z' });
  await call('GET /admin/subscriptions');
  await call('POST /events/unsubscribe', { clientId: 'c' });
  await call(`DELETE ${subscriptionPath}`);

  await call('POST /events/lite/create?topic=t&lite=l');
  for (const route of ['poll', 'poll-bytes']) {
    await call('POST /events/lite/publish?topic=t&lite=l', event(route), 202);
    await call(`GET /events/lite/${route}?topic=t&lite=l`);
  }
  await call('GET /admin/topics');
  await call('GET /admin/topics/{name}');
  await call('DELETE /admin/topics/{name}');
  await call('GET /admin/topics/{name}', undefined, 404);
});
