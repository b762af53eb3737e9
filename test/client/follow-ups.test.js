import { DeadLetter } from 'actormesh/client';
import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { eventually } from '../support/wait.js';
import { byKey, clientOf, dataOf, gate, numbered, relayTo, testMeshOf } from './support.js';

const limits = { bodyBytes: 32_768, eventBytes: 16_384 };
const { mesh, client, admin, collect } = await testMeshOf(t, { settings: { runtime: { limits } } });

/** Each way to consume, with a handler of one event. */
const WAYS = {
  consume: (own, options, handle) => own.consume(options, handle),
  consumeBatches: (own, options, handle) =>
    own.consumeBatches(options, async (deliveries) => {
      const failures = [];
      for (const [index, delivery] of deliveries.entries())
        await (async () => handle(delivery.event, delivery))().catch((error) =>
          failures.push({ index, error }),
        );
      return failures;
    }),
};

for (const [way, consume] of Object.entries(WAYS)) {
  let serial = 0;
  /** A topic to consume, another for its follow-ups, and a client of the test's own. */
  async function setUp(t, url = mesh.url) {
    const topic = `${way}-${++serial}`;
    const out = `${topic}-out`;
    const own = clientOf(t, url);
    const start = (handle, options) =>
      consume(own.mesh, { topic, group: topic, ...options }, handle);
    return { topic, out, start, followUps: await collect(out), errors: own.errors };
  }

  t.test(`${way}: only what a handler that returns has emitted is published`, async (t) => {
    const { topic, out, start, followUps } = await setUp(t);
    let lateEmit;
    await start(({ data }, { attempt, emit }) => {
      lateEmit = emit;
      emit(out, numbered(`${data}a${attempt}`, 'k'));
      emit(out, numbered(`${data}b${attempt}`, 'k'));
      if (data === 2) throw new DeadLetter('no');
      if (attempt === 1) throw new Error('again');
    });
    await client.publishBatch(topic, [numbered(1), numbered(2)]);
    await mesh.advance(2000);
    t.strictSame(dataOf(followUps), ['1a2', '1b2']);
    t.throws(() => lateEmit(out, numbered(3)), /after its handler had ended/);
  });

  t.test(`${way}: a follow-up that is refused for good fails its own event alone`, async (t) => {
    const { topic, out, start, followUps, errors } = await setUp(t);
    const deadLetters = await collect(`${topic}_DLQ`);
    const attempts = [];
    await client.publishBatch(
      topic,
      range(4).map((n) => numbered(n, `k${n}`)),
    );
    await start(
      ({ data }, { attempt, emit }) => {
        attempts.push(attempt);
        emit(out, numbered(data));
        if (data === 1) emit('no/+', numbered(data));
        if (data === 2) emit(out, numbered('x'.repeat(100_000)));
      },
      { maxAttempts: 1 },
    );
    await mesh.idle();
    t.strictSame(dataOf(followUps).sort(), [0, 3]);
    t.strictSame(dataOf(deadLetters).sort(), [1, 2]);
    t.strictSame(errors.map(({ code }) => code).sort(), ['BODY_TOO_LARGE', 'INVALID_NAME']);
    t.match(JSON.stringify(deadLetters), /a follow-up was refused: .*topic/);
    t.strictSame(attempts, [1, 1, 1, 1]);
  });

  t.test(
    `${way}: a follow-up that closes the connection is found, and the others go on`,
    async (t) => {
      const { topic, out, start, followUps } = await setUp(t);
      const deadLetters = await collect(`${topic}_DLQ`);
      await client.publishBatch(
        topic,
        range(3).map((n) => numbered(n, `k${n}`)),
      );
      const big = 'x'.repeat(40_000);
      await start(({ data }, { emit }) => emit(out, numbered(data === 1 ? big : data)), {
        maxAttempts: 3,
      });
      await mesh.advance(60_000);
      t.strictSame([dataOf(followUps).sort(), dataOf(deadLetters)], [[0, 2], [1]]);
    },
  );

  t.test(`${way}: after a 429 the ack goes again, and only its key waits`, async (t) => {
    const { topic, out, start, followUps, errors } = await setUp(t);
    await admin('PUT', '/ratelimit', { topic: `${out}-shut`, capacity: 1, rate: 0 });
    await client.publish(`${out}-shut`, numbered(0));
    await client.publishBatch(topic, [numbered(0, 'a'), numbered(1, 'a'), numbered(2, 'b')]);
    await start(
      ({ data, partitionkey }, { emit }) => {
        emit(out, numbered(data, partitionkey));
        if (data === 0) emit(`${out}-shut`, numbered(data));
      },
      way === 'consumeBatches' ? { batchSize: 3, lingerMs: 60_000 } : {},
    );
    await eventually(() => errors.length > 1 && followUps.length > 0);
    t.strictSame([errors[0].code, dataOf(followUps)], ['RATE_LIMITED', [2]]);
    await admin('DELETE', `/ratelimit?topic=${out}-shut`);
    await mesh.idle();
    t.strictSame(byKey(followUps), { a: [0, 1], b: [2] });
  });

  t.test(`${way}: an ack whose answer is lost publishes its follow-ups once`, async (t) => {
    const relay = await relayTo(t, mesh.url);
    const { topic, out, start, followUps } = await setUp(t, relay.url);
    const cut = gate(t);
    const consumer = await start(({ data }, { emit }) => {
      if (data === 0) relay.loseAnswers();
      else cut.open();
      emit(out, numbered(data, 'k'));
    });
    await client.publish(topic, numbered(0, 'k'));
    await eventually(() => followUps.length > 0);
    relay.cut();
    await client.publish(topic, numbered(1, 'k'));
    await cut;
    await consumer.stop();
    await mesh.idle();
    t.strictSame(dataOf(followUps), [0, 1]);
  });
}
