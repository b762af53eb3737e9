import t from 'tap';
import { connect } from '../../dist/src/client/index.js';
import { traceOf } from '../../dist/src/model/trace.js';
import { closedUrl, startStub } from '../cli/support.js';
import { event } from '../support/api.js';
import { startMesh } from '../support/mesh.js';
import { eventually } from '../support/wait.js';
import { startCollector, traceparentOf } from './support.js';

const [A, B] = [traceparentOf('a'), traceparentOf('b')];
const security = { gate: { egressAllow: ['127.0.0.1'] } };
const publish = (api, topic, body, headers) =>
  api.ok('POST', `/events/publish-batch?topic=${topic}`, body, { headers });

async function startHook(t, api, topic) {
  const calls = [];
  const { url } = await startStub(t, ({ headers }, _, response) => {
    calls.push(headers);
    response.end();
  });
  await api.subscribe('hook', topic, { webhook: { url } });
  return calls;
}

t.test('only a valid traceparent counts', async (t) => {
  t.equal(traceOf(A, 'k=v'), `${A} k=v`);
  t.equal(traceOf(`cc${A.slice(2)}-future`, 'line\nbreak'), A);
  for (const bad of [
    A.toUpperCase(),
    traceparentOf('0'),
    `ff${A.slice(2)}`,
    `${A}-x`,
    `${A}\n`,
    A.slice(1),
    7,
  ])
    t.equal(traceOf(bad), null);
});

t.test(
  'a trace follows its event to every kind of consumer, and the event stays as it was',
  async (t) => {
    const { server, api, data } = await startMesh(t, { security });
    const calls = await startHook(t, api, 't');
    await api.subscribe('polls', 't');
    const events = [
      event('plain', { partitionkey: 'k' }),
      event('own', { partitionkey: 'k', traceparent: B }),
    ];
    await publish(api, 't', events, { traceparent: A, tracestate: 'k=v' });
    await eventually(() => calls.length === 2);
    t.strictSame(
      calls.map(({ traceparent, tracestate }) => [traceparent, tracestate]),
      [
        [A, 'k=v'],
        [B, undefined],
      ],
    );
    await server.close();

    const again = await startMesh(t, { data, security });
    const entries = await again.api.receive('polls', 2, { ack: false });
    t.strictSame(
      entries.map((entry) => [entry.event, entry.traceparent]),
      [
        [events[0], A],
        [events[1], B],
      ],
    );
    await again.api.nack(entries[0], { deadLetter: true });
    await again.api.ack(entries[1]);
    await eventually(
      async () => (await again.api.admin('POST', '/dead-letters/replay?topic=t', {})).replayed,
    );
    t.match(
      await again.api.receive('polls', 1),
      [{ event: { id: 'plain' }, traceparent: A, tracestate: 'k=v' }],
      'also through a replay',
    );

    const client = connect({ url: again.server.url });
    t.teardown(() => client.close());
    const heard = [];
    await client.consume(
      { topic: 't', group: 'sockets' },
      (_, { traceparent }) => void heard.push(traceparent),
    );
    await eventually(() => heard.length === 2);
    t.strictSame(heard, [A, B]);
  },
);

t.test('spans are exported, each the child of the one before', async (t) => {
  const { url, spans } = await startCollector(t);
  const environment = { OTEL_EXPORTER_OTLP_ENDPOINT: url };
  const { server, api } = await startMesh(
    t,
    { security, runtime: { tracing: { sampleRatio: 0 } } },
    { environment },
  );
  const calls = await startHook(t, api, 't');
  await api.subscribe('polls', 't');
  await publish(api, 't', [event('traced')], { traceparent: A });
  await publish(api, 't', [
    event('unsampled', { traceparent: traceparentOf('c', '00') }),
    event('untraced'),
  ]);
  const entries = await api.receive('polls', 3);
  await eventually(() => calls.length === 3);
  await api.admin('PUT', '/ratelimit', { topic: 'shut' });
  await t.rejects(publish(api, 'shut', [event(1)], { traceparent: B }));
  await server.close();

  const named = (name, group) =>
    spans.find(
      (span) => span.name === name && span.attributes['messaging.consumer.group.name'] === group,
    );
  const [published, polled, hooked] = [
    named('publish t'),
    named('deliver t', 'polls'),
    named('deliver t', 'hook'),
  ];
  t.equal(spans.length, 4);
  t.match(published, {
    traceId: 'a'.repeat(32),
    parentSpanId: 'a'.repeat(16),
    kind: 4,
    resource: { 'service.name': 'actormesh' },
  });
  for (const span of [polled, hooked])
    t.match(span, { traceId: published.traceId, parentSpanId: published.spanId, kind: 5 });
  const contextOf = ({ traceId, spanId }) => `00-${traceId}-${spanId}-01`;
  t.strictSame(Object.fromEntries(entries.map((entry) => [entry.event.id, entry.traceparent])), {
    traced: contextOf(polled),
    unsampled: traceparentOf('c', '00'),
    untraced: undefined,
  });
  t.ok(calls.some(({ traceparent }) => traceparent === contextOf(hooked)));
  t.match(named('publish shut').status, { code: 2, message: 'RATE_LIMITED' });
});

t.test('a collector that is away costs one line in the log', async (t) => {
  const { api, logs } = await startMesh(t, {
    runtime: { tracing: { endpoint: await closedUrl(t) } },
  });
  await api.subscribe('c', 't');
  await api.publish('t', event(1));
  t.match(await api.receive('c', 1), [{ traceparent: /^00-/ }], 'a trace begins here');
  await t.resolves(eventually(() => logs.some(({ msg }) => msg === 'cannot export spans')));
});
