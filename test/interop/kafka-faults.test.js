import { readFileSync } from 'node:fs';
import t from 'tap';
import { Load } from '../chaos/load.js';
import { seed } from '../chaos/random.js';
import { assertPromisesKept } from '../chaos/verdict.js';
import { event } from '../support/api.js';
import { certificate } from '../support/certificates.js';
import { kafkaEnvironment, Outsider, startKafka } from '../support/kafka.js';
import { startMesh } from '../support/mesh.js';
import { spawnMesh } from '../support/process.js';
import { eventually } from '../support/wait.js';
import { kafkaContract } from './connector-kafka.js';

t.comment(`CHAOS_SEED=${seed}`);

const authority = certificate('authority');
const own = certificate('kafka', authority);
const inOneLine = (file) => readFileSync(file, 'utf8').replaceAll('\n', '\\n');
const secure = {
  'ssl.keystore.type': 'PEM',
  'ssl.keystore.key': inOneLine(own.keyFile),
  'ssl.keystore.certificate.chain': inOneLine(own.certFile),
  'sasl.enabled.mechanisms': 'PLAIN',
  'listener.name.secure.plain.sasl.jaas.config':
    'org.apache.kafka.common.security.plain.PlainLoginModule required user_mesh="hunter2";',
};
const kafka = await startKafka(t, { secure });
const outsider = new Outsider(t, kafka);
const env = kafkaEnvironment(kafka);

t.test('TLS and SASL pass through', async (t) => {
  const startWith = (password, tls) =>
    startMesh(t, {
      storage: {
        type: 'kafka',
        kafka: { brokers: [kafka.secureAddress], tls, sasl: { username: 'mesh', password } },
      },
    });
  const trust = { caFile: authority.certFile };
  await t.rejects(startWith('wrong', trust), { code: 'CANNOT_JOIN', message: /authentication/i });
  await t.rejects(startWith('hunter2', { enabled: true }), {
    code: 'CANNOT_JOIN',
    message: /certificate/,
  });
  const { api } = await startWith('hunter2', trust);
  await api.subscribe('c', 'secure');
  await api.publish('secure', event(1));
  t.match(await api.receive('c', 1), [{ event: event(1) }]);
});

t.test(
  'Kafka is killed under load: publishes get 503, and then all goes on',
  { timeout: 0 },
  async (t) => {
    const mesh = await spawnMesh(t, { env });
    const load = await Load.start(t, [mesh.url], { hasTasks: true });
    while (load.events < 300) await load.progress();
    load.noteFault('kafka');
    await kafka.stop();
    await eventually(() =>
      load.history.refusals.some(({ cause }) => /publish.*: 503 .*Kafka/.test(cause)),
    );
    const before = load.events;
    await kafka.start();
    while (load.events < before + 300) await load.progress();
    await assertPromisesKept(t, load, outsider.readLog);
  },
);

kafkaContract(t, kafka, outsider, {
  brokers: kafka.secureAddress,
  caFile: authority.certFile,
  username: 'mesh',
  password: 'hunter2',
});
